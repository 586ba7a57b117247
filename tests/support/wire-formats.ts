// What each kind of inference server reads and writes. `npm run test:engines` holds these to the servers' own schemas.
// A double has `events(call)` if it streams, and `reply(call)` if it answers whole. `aborted(call)` is the last event of
// a stream that was aborted, by when the call holds only the tokens so far.
import { canonical, END, idOf, unmerged, VOCAB_SIZE } from "./model.js";
import { trueLogprob } from "./toy-model.js";

const base64 = (array) => Buffer.from(array.buffer).toString("base64");
const narrowest = ({ routes, experts }) => (experts.count > 256 ? Uint16Array : Uint8Array).from(routes.flat());
const shapeOf = ({ routes, experts }) => [routes.length, experts.layers, experts.topK];
const idsOf = (tokens) => tokens.map(({ id }) => id);

/** The servers would fetch any other URL. */
function fileIn(url) {
  const [, data] = url.match(/^data:image\/\w+;base64,(.*)$/);
  return Buffer.from(data, "base64");
}

function npy(call) {
  const values = narrowest(call);
  const type = values instanceof Uint8Array ? "|u1" : "<u2";
  const header = `{'descr': '${type}', 'fortran_order': False, 'shape': (${shapeOf(call).join(", ")}), }`;
  const start = Buffer.from(`\x93NUMPY\x01\x00\x76\x00${header.padEnd(117)}\n`, "latin1");
  return Buffer.concat([start, Buffer.from(values.buffer)]).toString("base64");
}

const usageOf = ({ prompt }, count) => ({ prompt_tokens: prompt.length, completion_tokens: count });

/** `wrap(call, choice, tokens, isFirst)` gives an event that holds those tokens. */
function vllmStream(wrap) {
  const event = (call, tokens, count, isLast) => ({
    ...wrap(
      call,
      { index: 0, token_ids: idsOf(tokens), finish_reason: isLast ? call.finish : null },
      tokens,
      count === tokens.length,
    ),
    usage: usageOf(call, count),
  });
  return {
    events: (call) => [
      ...call.tokens.map((token, at) => event(call, [token], at + 1, at === call.tokens.length - 1)),
      { ...wrap(call, {}, [], false), choices: [], usage: usageOf(call, call.tokens.length) },
    ],
    aborted: (call) => event(call, [], call.tokens.length, true),
    whole: (call) => event(call, call.tokens, call.tokens.length, true),
  };
}

const completions = vllmStream((call, choice, tokens) => ({
  model: call.body.model,
  choices: [
    {
      ...choice,
      text: "",
      logprobs: { token_logprobs: tokens.map(({ logprob }) => logprob) },
      ...(choice.finish_reason && call.body.return_weight_versions && { weight_versions: call.versions }),
      ...(!call.body.stream && call.routes && { routed_experts: npy(call) }),
    },
  ],
}));

const generations = vllmStream((call, choice, tokens, isFirst) => ({
  choices: [
    {
      ...choice,
      logprobs: { content: tokens.map(({ id, logprob }) => ({ token_id: id, logprob })) },
      ...(choice.finish_reason && { weight_versions: call.versions, routed_experts: call.routes && npy(call) }),
    },
  ],
  ...(isFirst && call.body.return_token_ids && { prompt_token_ids: call.prompt }),
}));

const vllmRoutes = {
  "/metrics": (_, { ranks, model }) =>
    ["running", "waiting"]
      .flatMap((state) =>
        Array.from(
          { length: ranks },
          (_, at) => `vllm:num_requests_${state}{engine="${at}",model_name="${model}"} 0.0\n`,
        ),
      )
      .join(""),
  "/tokenize": async (body) => ({
    tokens: [...(body.add_special_tokens === false ? [] : [0]), ...(await canonical(body.prompt))],
  }),
};

function abortCalls(ids, { calls }) {
  for (const call of calls) if (ids.includes(call.id)) call.abort();
}

/** `rankOf` reads a request's rank, and `noSuchRank` is the refusal. */
const vllmRanks = {
  rankOf: (_, headers) => headers["x-data-parallel-rank"] && Number(headers["x-data-parallel-rank"]),
  noSuchRank: (rank, ranks) => `data_parallel_rank ${rank} is out of range [0, ${ranks}).`,
};

const vllmAbort = { "/inference/v1/abort_requests": (body, state) => abortCalls(body.request_ids, state) };

/** It gives routes whether or not they were asked for. */
const vllmSampling = (params) => ({
  ...params,
  stopIds: params.stop_token_ids,
  schema: params.structured_outputs?.json,
  routesFrom: params.routed_experts_prompt_start ?? 0,
});

const vllmGenerate = { kind: "vllm-generate", route: "/inference/v1/generate", field: "token_ids" };

function sglangEvent(call, entries, count, finish) {
  const { body, prompt, routes, versions, retractions } = call;
  return {
    ...(body.return_prompt_token_ids && { prompt_token_ids: prompt }),
    meta_info: {
      prompt_tokens: prompt.length,
      completion_tokens: count,
      output_token_logprobs: entries.map(({ id, logprob }) => [logprob, id, null]),
      finish_reason: finish,
      ...(finish && { weight_versions: versions, num_retractions: retractions ?? 0 }),
      ...(finish && routes && { routed_experts: base64(Int32Array.from(routes.flat())) }),
    },
  };
}

const sglang = (entriesOf, isCumulative = true) => ({
  kind: "sglang",
  route: "/generate",
  field: "input_ids",
  routes: {
    ...vllmRoutes,
    "/server_info": (_, { context, ranks }) => ({
      max_req_input_len: context - 6,
      internal_states: Array(ranks).fill({}),
    }),
    "/abort_request": ({ rid }, state) => abortCalls([rid], state),
  },
  idOf: ({ rid }) => rid,
  rankOf: (body) => body.routed_dp_rank,
  noSuchRank: (rank, ranks) => `routed_dp_rank=${rank} out of range [0, ${ranks})`,
  imagesIn: (body) => body.image_data?.map(fileIn),
  read: ({ sampling_params: params, return_routed_experts: wantsRoutes, routed_experts_start_len: start = 0 }) => ({
    ...params,
    max_tokens: params.max_new_tokens,
    stopIds: params.stop_token_ids,
    schema: params.json_schema && JSON.parse(params.json_schema),
    routesFrom: wantsRoutes ? start : undefined,
  }),
  events: (call) =>
    call.tokens.map((_, at, { length }) =>
      sglangEvent(call, entriesOf(call.tokens, at), at + 1, at === length - 1 ? { type: call.finish } : null),
    ),
  aborted(call) {
    const { tokens, losesRoutes } = call;
    // One that was queued or retracted has no count of its prompt, and repeats its logprobs in either kind of stream.
    const isRunning = tokens.length > 0 && !losesRoutes;
    const finish = { type: "abort", message: isRunning ? "Aborted" : "Abort in waiting queue" };
    const event = sglangEvent(call, isRunning && !isCumulative ? [] : tokens, tokens.length, finish);
    if (!isRunning) event.meta_info.prompt_tokens = undefined;
    return event;
  },
});

/** Ids below 256 are bytes. */
function endsInsideCharacter(ids) {
  const tail = ids.slice(-3).reverse();
  const lead = tail.findIndex((id) => id >> 6 !== 0b10);
  return lead >= 0 && tail[lead] >= 0xc0 && tail[lead] < 256 && Math.clz32(~tail[lead] << 24) > lead + 1;
}

function llamacppReply({ body, prompt, tokens }) {
  const [forced] = body.logit_bias;
  const ids = forced ? unmerged(forced[0]) : tokens.map(({ id }) => id);
  const entries = ids.flatMap((id, at) => {
    if (endsInsideCharacter(ids.slice(0, at + 1))) return [];
    const scored = (each) => ({ id: each, logprob: trueLogprob([...prompt, ...ids.slice(0, at)], each) });
    const likeliest = [...Array(VOCAB_SIZE).keys()].reverse().slice(0, body.n_probs);
    return [{ ...scored(id), top_logprobs: likeliest.map(scored) }];
  });
  return {
    tokens: ids,
    ...(entries.length > 0 && { completion_probabilities: entries }),
    truncated: false,
    tokens_evaluated: prompt.length,
    tokens_predicted: ids.length,
    id_slot: body.id_slot ?? 2,
    timings: { cache_n: body.cache_prompt ? prompt.length - 1 : 0 },
  };
}

export const DOUBLES = {
  vllm: {
    kind: "vllm",
    route: "/v1/completions",
    field: "prompt",
    routes: { ...vllmRoutes, ...vllmAbort },
    idOf: (_, headers) => `cmpl-${headers["x-request-id"]}-0`,
    read: vllmSampling,
    ...vllmRanks,
    ...completions,
  },
  "vllm-generate": {
    ...vllmGenerate,
    routes: { ...vllmRoutes, ...vllmAbort },
    idOf: (_, headers) => `generate-tokens-${headers["x-request-id"]}`,
    imagesIn: (body) => body.content_parts?.map(({ url }) => fileIn(url)),
    read: (body) => vllmSampling(body.sampling_params),
    ...vllmRanks,
    ...generations,
  },
  "vllm-generate, before it streamed": {
    ...vllmGenerate,
    routes: vllmRoutes,
    read: (body) => vllmSampling(body.sampling_params),
    reply: ({ tokens, finish }) => ({
      choices: [
        {
          token_ids: idsOf(tokens),
          logprobs: { content: tokens.map(({ id, logprob }) => ({ token: `token_id:${id}`, logprob })) },
          finish_reason: finish,
        },
      ],
    }),
  },
  "sglang, cumulative": sglang((tokens, at) => tokens.slice(0, at + 1)),
  "sglang, cumulative and running ahead": sglang((tokens, at) => tokens.slice(0, at + 3)),
  "sglang, incremental": sglang((tokens, at) => [tokens[at]], false),
  llamacpp: {
    kind: "llamacpp",
    route: "/completion",
    field: "prompt",
    routes: {
      "/props": (_, { context }) => ({ default_generation_settings: { n_ctx: context } }),
      "/tokenize": async (body) => ({ tokens: await canonical(body.content) }),
      "/lora-adapters": () => [],
    },
    // It has end tokens of its own, whatever the request says.
    read: (body) => ({
      ...body,
      max_tokens: body.n_predict,
      stopIds: [END, idOf("</think>")],
      schema: "grammar" in body ? undefined : body.json_schema,
    }),
    reply: llamacppReply,
  },
  shim: {
    kind: "shim",
    route: "/generate",
    field: "prompt_ids",
    routes: { "/tokenize": async (body) => ({ tokens: await canonical(body.prompt) }) },
    imagesIn: (body) => body.images?.map((data) => Buffer.from(data, "base64")),
    read: (body) => ({ ...body, stopIds: body.stop_ids, schema: body.json_schema, routesFrom: body.routes_from }),
    reply: (call) => ({
      ids: idsOf(call.tokens),
      logprobs: call.tokens.map(({ logprob }) => logprob),
      finish_reason: call.finish,
      prompt_tokens: call.body.prompt_ids.length,
      ...(call.images && { prompt_ids: call.prompt }),
      ...(call.routes && {
        routed_experts: {
          dtype: call.experts.count > 256 ? "uint16" : "uint8",
          shape: shapeOf(call),
          data: base64(narrowest(call)),
        },
      }),
    }),
  },
};
