// Doubles of each kind of inference server, over one toy model. The model is a function of its context alone, so a
// reply can be continued anywhere, and a logprob recorded at the wrong place or after the wrong ids shows.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { expect } from "vitest";
import { listen } from "./engine.js";
import { canonical, END, idOf, textOf, unmerged, VOCAB_SIZE } from "./model.js";

export const trueLogprob = (context, id) =>
  -(1 + createHash("sha256").update(`${context.join()};${id}`).digest().readUInt32BE()) / 2 ** 29;

export function expectTrueLogprobs(prompt, ids, logprobs, mask = ids.map(() => 1)) {
  expect(logprobs).toEqual(ids.map((id, at) => (mask[at] ? trueLogprob([...prompt, ...ids.slice(0, at)], id) : 0)));
}

const OPENER = [idOf("<|im_start|>"), ...(await canonical("assistant\n"))];
export const promptFor = (content) => [...unmerged(content), ...OPENER];

/**
 * What is left of the policy's reply (its text, or its ids), given how much of it the context holds. A grammar starts
 * afresh whatever the context holds, and its logprobs are not the model's.
 */
function sampleFrom({ policy, grammar }, context, { max_tokens: maxTokens, stopIds, schema }) {
  const start = context.lastIndexOf(OPENER[0]) + OPENER.length;
  const isMasked = schema && grammar;
  const reply = isMasked ? grammar(schema) : policy(textOf(context.slice(0, start)));
  const rest = [...(typeof reply === "string" ? unmerged(reply) : reply), END].slice(
    isMasked ? 0 : context.length - start,
  );
  const ids = rest.slice(0, Math.min(maxTokens, rest.findIndex((id) => stopIds.includes(id)) + 1 || Infinity));
  const tokens = ids.map((id, at) => ({
    id,
    logprob: isMasked ? -1e-9 : trueLogprob([...context, ...ids.slice(0, at)], id),
  }));
  return { tokens, finish: stopIds.includes(ids.at(-1)) ? "stop" : "length" };
}

function vllmEvents({ prompt, tokens, finish }, choiceOf) {
  const usage = (count) => ({ prompt_tokens: prompt.length, completion_tokens: count });
  return [
    ...tokens.map((token, at) => ({
      choices: [{ token_ids: [token.id], ...choiceOf(token), finish_reason: at === tokens.length - 1 ? finish : null }],
      usage: usage(at + 1),
    })),
    { choices: [], usage: usage(tokens.length) },
  ];
}

const vllmRoutes = {
  "/tokenize": async (body) => ({
    tokens: [...(body.add_special_tokens === false ? [] : [0]), ...(await canonical(body.prompt))],
  }),
};

const vllmGenerate = {
  kind: "vllm-generate",
  route: "/inference/v1/generate",
  field: "token_ids",
  routes: vllmRoutes,
  read: ({ sampling_params: params }) => ({
    ...params,
    stopIds: params.stop_token_ids,
    schema: params.structured_outputs?.json,
  }),
};

const sglang = (entriesOf) => ({
  kind: "sglang",
  route: "/generate",
  field: "input_ids",
  routes: { ...vllmRoutes, "/server_info": (_, { context }) => ({ max_req_input_len: context - 6 }) },
  read: ({ sampling_params: params }) => ({
    ...params,
    max_tokens: params.max_new_tokens,
    stopIds: params.stop_token_ids,
    schema: params.json_schema && JSON.parse(params.json_schema),
  }),
  events: ({ prompt, tokens, finish }) =>
    tokens.map((_, at) => ({
      meta_info: {
        prompt_tokens: prompt.length,
        completion_tokens: at + 1,
        output_token_logprobs: entriesOf(tokens, at).map(({ id, logprob }) => [logprob, id, null]),
        finish_reason: at === tokens.length - 1 ? { type: finish } : null,
      },
    })),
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
    routes: vllmRoutes,
    read: (body) => ({ ...body, stopIds: body.stop_token_ids, schema: body.structured_outputs?.json }),
    events: (call) => vllmEvents(call, ({ logprob }) => ({ text: "", logprobs: { token_logprobs: [logprob] } })),
  },
  "vllm-generate": {
    ...vllmGenerate,
    events: (call) => vllmEvents(call, ({ id, logprob }) => ({ logprobs: { content: [{ token_id: id, logprob }] } })),
  },
  "vllm-generate, before it streamed": {
    ...vllmGenerate,
    reply: ({ tokens, finish }) => ({
      choices: [
        {
          token_ids: tokens.map(({ id }) => id),
          logprobs: { content: tokens.map(({ id, logprob }) => ({ token: `token_id:${id}`, logprob })) },
          finish_reason: finish,
        },
      ],
    }),
  },
  "sglang, cumulative": sglang((tokens, at) => tokens.slice(0, at + 1)),
  "sglang, cumulative and running ahead": sglang((tokens, at) => tokens.slice(0, at + 3)),
  "sglang, incremental": sglang((tokens, at) => [tokens[at]]),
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
    read: (body) => ({ ...body, stopIds: body.stop_ids, schema: body.json_schema }),
    reply: ({ prompt, tokens, finish }) => ({
      ids: tokens.map(({ id }) => id),
      logprobs: tokens.map(({ logprob }) => logprob),
      finish_reason: finish,
      prompt_tokens: prompt.length,
    }),
  },
};

/**
 * The returned object's fields can be changed while it serves. `before(call, at)` is awaited before each event (a whole
 * reply is one), `tamper(events, call)` can change them, `status` answers every request, and `dead` cuts every connection.
 * `grammar(schema)` gives what it samples under a schema. Without one it ignores a schema. `refuses(schema)` gives a 400.
 * `restart(changes)` closes the connections that are open, as a new process on the same port would find them.
 */
export async function startServer(name, settings = {}) {
  const double = DOUBLES[name];
  const state = {
    kind: double.kind,
    model: "served",
    context: 4096,
    policy: () => "hello",
    routes: {
      "/health": () => ({}),
      "/v1/models": () => ({
        data: [{ id: state.model, max_model_len: double.kind === "llamacpp" ? null : state.context, ...state.card }],
      }),
      ...double.routes,
    },
    calls: [],
    ...settings,
  };

  async function generate(raw, response) {
    const body = JSON.parse(raw);
    const sampling = double.read(body);
    const prompt = body[double.field];
    if (sampling.schema && state.refuses?.(sampling.schema)) return response.writeHead(400).end("no such grammar");
    const sampled = sampleFrom(state, prompt, sampling);
    const call = { raw, body, prompt, sampling, ...sampled, dropped: false, cut: () => response.socket?.end() };
    state.calls.push(call);
    response.once("close", () => {
      call.dropped = !response.writableFinished;
    });
    const events = double.events?.(call) ?? [double.reply(call)];
    state.tamper?.(events, call);
    response.setHeader("content-type", double.events ? "text/event-stream" : "application/json");
    for (const [at, event] of events.entries()) {
      await state.before?.(call, at);
      if (state.dead) call.cut();
      if (!response.socket?.writable) return;
      const data = JSON.stringify(event);
      await new Promise((written) => response.write(double.events ? `data: ${data}\n\n` : data, written));
    }
    response.end(double.events ? "data: [DONE]\n\n" : "");
  }

  const server = createServer(async (request, response) => {
    const raw = await text(request).catch(() => null);
    const [path] = request.url.split("?");
    if (state.dead || raw === null) return response.destroy();
    if (state.status) return response.writeHead(state.status).end(`cannot serve ${request.url}`);
    if (path === double.route) return generate(raw, response);
    if (!state.routes[path]) return response.writeHead(404).end();
    response.end(JSON.stringify(await state.routes[path](JSON.parse(raw || "{}"), state)));
  });
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  async function restart(changes) {
    const open = [...sockets].map((socket) => once(socket.end(), "close"));
    Object.assign(state, changes);
    await Promise.all(open);
  }
  return Object.assign(state, { url: await listen(server), restart });
}
