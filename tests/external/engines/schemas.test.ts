// Our requests, and the doubles' replies, against the classes of the newest vLLM and SGLang.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { gate } from "../../support/engine.js";
import { user } from "../../support/gateway.js";
import { startOnDouble } from "../../support/gateway-on-double.js";
import { scratch } from "../../support/scratch.js";
import { EXPERTS, greyPng, showing } from "../../support/toy-model.js";
import { CHOSEN, NEWEST_VLLM } from "./launch.js";

const NAMES = ["vllm", "vllm-generate", "sglang, cumulative", "sglang, incremental"];
const FORMAT = { tools: [], response_format: { type: "json_object" } };

/** An episode with an image, a pause, an abort of the engine's own and a schema. Gives all that crossed the wire. */
async function exchangesWith(name, experts) {
  const card = name.startsWith("sglang") ? { parent: "base" } : {};
  const settings = { experts, card, label: "3", ranks: 2, grammar: () => "{}" };
  const { server, chat, pause, resume } = await startOnDouble(name, settings, { experts, sees: true });
  const reached = gate();
  server.before = async (call, at) => {
    if (at !== (call.body.stream ? 2 : 0) || call.sampling.max_tokens === 1) return;
    const place = server.calls.filter(({ sampling }) => sampling.max_tokens > 1).indexOf(call);
    if (place === 0) call.abort({ losesRoutes: true });
    if (place !== 1) return;
    reached.open();
    if (experts) await call.abortion;
  };
  const messages = [showing(greyPng(0))];
  const reply = chat(messages);
  await reached.then(pause).then(() => resume(3));
  await chat([...messages, await reply, user("as JSON")], FORMAT);

  const { kind, calls, posts } = server;
  return [
    ...calls.flatMap(({ body, events }) => [
      { kind, part: "request", value: body },
      ...events.map((value) => ({ kind, part: "event", value, is_stream: Boolean(body.stream) })),
    ]),
    ...posts.filter(({ path }) => path.includes("abort")).map(({ body }) => ({ kind, part: "abort", value: body })),
  ];
}

function problemsOf(exchanges) {
  const answer = join(scratch(), "problems.json");
  const options = { input: JSON.stringify(exchanges), env: NEWEST_VLLM.env, stdio: "pipe" };
  execFileSync(NEWEST_VLLM.python, ["tests/external/engines/schemas.py", answer], options);
  return JSON.parse(readFileSync(answer, "utf8"));
}

test.skipIf(!CHOSEN.includes("vllm-next"))(
  "vllm-next, if chosen: every field passes, and none is unknown",
  async () => {
    const sound = [];
    for (const name of NAMES)
      for (const experts of [null, EXPERTS]) sound.push(...(await exchangesWith(name, experts)));
    const FIELDS = {
      vllm: ["routed_experts_prompt_start", "routed_experts", "weight_versions", "structured_outputs", "request_ids"],
      "vllm-generate": ["routed_experts_prompt_start", "content_parts", "prompt_token_ids", "request_ids"],
      sglang: [
        "routed_experts_start_len",
        "routed_experts",
        "image_data",
        "json_schema",
        "lora_path",
        "routed_dp_rank",
      ],
    };
    for (const [kind, fields] of Object.entries(FIELDS))
      for (const field of fields)
        expect(JSON.stringify(sound.filter((each) => each.kind === kind)), kind).toContain(`"${field}":`);

    // Each kind must also refuse a misspelt field, at the top and within, and a value of the wrong type.
    const spoilt = Object.keys(FIELDS).flatMap((kind) => {
      const request = sound.find((each) => each.kind === kind && each.part === "request");
      const inner = kind === "vllm" ? "stream_options" : "sampling_params";
      return [{ misspelt: 1 }, { [inner]: { misspelt: 1 } }, { cache_salt: {} }].map((change) => ({
        ...request,
        value: { ...request.value, ...change },
      }));
    });
    const problems = problemsOf([...sound, ...spoilt]);
    const found = sound.flatMap(({ kind, part }, at) => problems[at].map((problem) => `${kind} ${part}: ${problem}`));
    expect([...new Set(found)]).toEqual([]);
    expect(problems.slice(sound.length).map(({ length }) => length)).toEqual(spoilt.map(() => 1));
    console.log(`${sound.length} requests, aborts and events passed`);
  },
);
