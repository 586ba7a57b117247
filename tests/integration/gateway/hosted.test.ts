// Pass-through to a hosted API. The API is a double, or our own gateway, which the vendors' clients are tested on.
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { cli, eventually, exported, startServe } from "../../support/cli.js";
import { CLIENTS, WAYS } from "../../support/dialects.js";
import { listen } from "../../support/engine.js";
import { ok, openSession, post, results, startSession, TOOLS, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { postRecording } from "../../support/replay.js";
import { task } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";

const KEY = "sk-upstream-0123456789abcdef";
const env = { ROLLCAGE_ENGINE_KEY: KEY };
const flags = (url, store) => ["--engine-kind", "openai", "--engine", url, "--model", "big-model", "--store", store];
const says = (delta, finish_reason = "stop") => [
  { choices: [{ delta }] },
  { choices: [{ delta: {}, finish_reason }], usage: { prompt_tokens: 7, completion_tokens: 3 } },
];

/** `answer` gives a list of events, or a status and a body. */
async function startApi(answer) {
  const seen = [];
  const server = createServer(async (request, response) => {
    const call = { path: request.url, headers: request.headers, body: await json(request) };
    seen.push(call);
    response.once("close", () => Object.assign(call, { closed: true }));
    const reply = await answer(call);
    if (reply.status) return response.writeHead(reply.status).end(reply.body);
    response.end(`${reply.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("")}data: [DONE]\n\n`);
  });
  return { url: await listen(server), seen };
}

async function through(url, spec) {
  const server = await startServe(flags(url, scratch()), { env });
  return { ...(await openSession(server.url, spec)), server };
}

test("a schema, a prefill and an effort are passed on, and what the API refuses or misses is counted", async () => {
  const schema = { type: "object", required: ["n"] };
  const api = await startApi(({ body }) => {
    if (body.reasoning_effort === "max") return { status: 400, body: "Unsupported parameter: 'reasoning_effort'" };
    if (body.response_format?.json_schema?.strict) return { status: 400, body: "Invalid schema for response_format" };
    return says({ content: body.messages.at(-1).content });
  });
  const { chat, status, base_url } = await through(api.url);
  const typed = { response_format: { type: "json_schema", json_schema: { name: "a", schema } } };
  expect((await chat([user('```json\n{"n": 1}\n```')], typed)).content).toBe('{"n": 1}');
  expect(api.seen.at(-1).body).toMatchObject(typed);
  expect((await chat([user("[]")], { response_format: { type: "json_object" } })).content).toBe("[]");
  expect(api.seen.at(-1).body.response_format).toEqual({ type: "json_object" });

  const tools = [...TOOLS, { type: "function", function: { name: "other" } }];
  const tool_choice = { type: "allowed_tools", allowed_tools: { mode: "auto", tools: [tools[1]] } };
  await chat([user("a")], { reasoning_effort: "max", tools, tool_choice });
  expect(api.seen.at(-1).body.tools).toMatchObject([tools[1]]);
  const prefill = { role: "assistant", content: "Well" };
  await chat([user("b"), prefill], {
    reasoning_effort: "low",
    continue_final_message: true,
    add_generation_prompt: false,
  });
  expect(api.seen.at(-1).body).toMatchObject({
    messages: [user("b"), prefill],
    reasoning_effort: "low",
    continue_final_message: true,
  });
  expect(
    (await status()).warnings.map(({ code, detail }) => (code === "hosted_field_refused" ? detail : code)),
  ).toEqual([
    "reasoning_effort",
    "response_format.json_schema.strict",
    "output_format_unmet",
    "prefill_unverified",
    "row_per_turn",
    "side_call_assumed",
  ]);
  await ok(post(`${base_url}/messages`, { messages: [user("c")], max_tokens: 9, thinking: { type: "adaptive" } }));
  expect(api.seen.at(-1).body).not.toHaveProperty("reasoning_effort");
});

test("every dialect passes through, and the session has conversations and no rows", async () => {
  const upstream = await startSession();
  const { url } = await startServe(flags(upstream.base_url, scratch()));
  for (const { dialect, stream } of WAYS) {
    const session = await openSession(url);
    const client = CLIENTS[dialect](session);
    upstream.script(`<think>\nHm.\n</think>\n\nLooking.\n${bash("ls")}`, "Done.");
    client.say(`Go, ${dialect} ${stream}.`);
    const first = await client.next(stream);
    const { prompt, ids } = upstream.calls.at(-1);
    expect(first).toMatchObject({
      reasoning: "Hm.",
      text: "Looking.",
      calls: [{ args: { command: "ls" } }],
      usage: [prompt.length, ids.length],
    });
    client.answer([[first.calls[0], "a.txt"]]);
    await client.next(stream);

    const { has_tokens, trajectories, conversations } = await session.finalize();
    expect([has_tokens, trajectories, conversations.length]).toEqual([false, [], 1]);
    expect(conversations[0]).toMatchObject({
      kind: "main",
      tools: [{ function: { name: "bash" } }],
      messages: [
        { role: "system" },
        { role: "user" },
        { reasoning_content: "Hm.", tool_calls: [{ id: first.calls[0].id }] },
        { role: "tool", content: "a.txt" },
        { content: "Done." },
      ],
    });
  }
  // It knew its own calls again, so their ids came back to it.
  expect((await upstream.finish()).rows.map(({ num_turns }) => num_turns)).toEqual(WAYS.map(() => 2));
});

test("calls in pieces are joined, and an id that the API repeats is unique for the agent", async () => {
  const piece = (fields) => ({ choices: [{ delta: { tool_calls: [{ index: 0, ...fields }] } }] });
  const api = await startApi(() => [
    piece({ id: "call_0", function: { name: "bash", arguments: '{"a"' } }),
    piece({ function: { arguments: ": 1.0}" } }),
    ...says({}, "tool_calls"),
  ]);
  const { chat } = await through(api.url, { sampling: { temperature: 0.5 } });
  const first = await chat([user("Go.")], { temperature: 0 });
  const second = await chat([user("Go."), first, ...results(first)]);
  expect(first.tool_calls[0].function.arguments).toBe('{"a": 1.0}');
  expect(second.tool_calls[0].id).not.toBe(first.tool_calls[0].id);
  expect(api.seen[1]).toMatchObject({
    path: "/v1/chat/completions",
    headers: { authorization: `Bearer ${KEY}` },
    body: {
      model: "big-model",
      temperature: 0.5,
      tools: TOOLS,
      messages: [{}, { tool_calls: [{ id: "call_0" }] }, { tool_call_id: "call_0" }],
    },
  });
});

test("whole calls under one index stay apart, text can come in parts, and a call's signature goes back", async () => {
  const whole = (id) => ({
    choices: [
      { delta: { tool_calls: [{ index: 0, id, function: { name: "bash", arguments: "{}" }, extra_content: { id } }] } },
    ],
  });
  const content = [{ thinking: [{ text: "Hm." }] }, { text: "Hi." }];
  const api = await startApi(() => [whole("a"), whole("b"), ...says({ content }, "tool_calls")]);
  const { chat } = await through(api.url);
  const reply = await chat([user("Go.")]);
  expect(reply).toMatchObject({ content: "Hi.", reasoning_content: "Hm.", tool_calls: [{}, {}] });
  await chat([user("Go."), reply, ...results(reply)]);
  expect(api.seen[1].body.messages[1].tool_calls).toMatchObject([
    { extra_content: { id: "a" } },
    { extra_content: { id: "b" } },
  ]);
});

test("a refusal that quotes the request changes no later one", async () => {
  const api = await startApi(({ body }) =>
    body.messages[0].content === "bad" ? { status: 422, body: JSON.stringify(body) } : says({ content: "Hi." }),
  );
  const { request } = await through(api.url);
  expect([(await request([user("bad")])).status, (await request([user("good")])).status]).toEqual([400, 200]);
  expect(api.seen.at(-1).body).toMatchObject({ top_p: 1, stream_options: { include_usage: true } });
});

test("a field that the API knows by another name is renamed, once", async () => {
  const api = await startApi(({ body }) =>
    "max_tokens" in body ? { status: 400, body: "Use max_completion_tokens instead." } : says({ content: "Hi." }),
  );
  const { chat } = await through(api.url, { sampling: { max_tokens: 50 } });
  for (const text of ["a", "b"]) expect((await chat([user(text)])).content).toBe("Hi.");
  expect(api.seen.map(({ body }) => body.max_completion_tokens)).toEqual([undefined, 50, 50]);
});

test.each([
  ["an overflow", { status: 400, body: "This model's maximum context length is 8 tokens" }, 400, []],
  ["an overflow in the stream", [{ error: { message: "it exceeds the available context size" } }], 400, []],
  ["a refused history", { status: 400, body: "bad tool name" }, 400, []],
  ["a rate limit", { status: 429, body: "slow down" }, 502, ["engine_failed"]],
  ["a stream with no end", [{ choices: [{ delta: {} }] }], 502, ["engine_failed"]],
  ["an error in the stream", [{ error: { message: "broken" } }], 502, ["engine_failed"]],
])("%s has the right blame", async (_name, reply, code, faults) => {
  const { request, status } = await through((await startApi(() => reply)).url);
  expect((await request([user("Go.")], { stream: true })).status).toBe(code);
  expect((await status()).faults.map((fault) => fault.code)).toEqual(faults);
});

test("the token budget counts what the API reports", async () => {
  const api = await startApi(() => says({ content: "Hi." }));
  const { request } = await through(api.url, { limits: { tokens: 5 } });
  const statuses = [];
  for (const text of "abc") statuses.push((await request([user(text)])).status);
  expect([statuses, api.seen.map(({ body }) => body.max_tokens)]).toEqual([
    [200, 200, 400],
    [5, 2],
  ]);
});

test("finalizing a session cancels its call", async () => {
  const api = await startApi(() => new Promise(() => undefined));
  const { request, finalize } = await through(api.url);
  const waiting = request([user("Go.")]);
  await eventually(() => expect(api.seen).toHaveLength(1));
  await finalize();
  expect((await waiting).status).toBe(409);
  await eventually(() => expect(api.seen[0].closed).toBe(true));
});

test("a run is graded and exported, and the key is in no sandbox, log or store, even when the API quotes it", async () => {
  const search = "env; cat /proc/*/environ /proc/*/cmdline; touch done";
  const call = {
    tool_calls: [{ index: 0, id: "c", function: { name: "bash", arguments: JSON.stringify({ command: search }) } }],
  };
  const script = [
    ({ headers }) => ({ status: 500, body: `bad ${headers.authorization}` }),
    () => ({ status: 401, body: KEY.slice(0, -4) }),
    () => says(call, "tool_calls"),
    () => says({ content: "Done." }),
  ];
  const api = await startApi((each) => script.shift()(each));
  const [store, folder] = [scratch(), scratch({ "t.jsonl": jsonl([task()]) })];
  const ran = await cli(["run", "--tasks", join(folder, "t.jsonl"), ...flags(api.url, store)], { env });
  const episodes = await exported(store, "--logs");
  expect([ran.code, episodes]).toMatchObject([
    0,
    [{ reward: 1, has_tokens: false, trajectories: [], conversations: [{ kind: "main" }] }],
  ]);
  expect(ran.stderr).toContain("bad Bearer [secret]");
  expect(api.seen.at(-1).body.messages.at(-1).content).toContain("HOME=/home/agent");
  expect((await cli(["audit", "--store", store])).code).toBe(0);

  const files = readdirSync(store).map((name) => readFileSync(join(store, name), "latin1"));
  expect(JSON.stringify([ran, episodes, files, api.seen.map(({ body }) => body)])).not.toContain(KEY.slice(0, -4));
});

test("check tries the API", async () => {
  const [good, bad] = [
    await startApi(() => says({ content: "yes" })),
    await startApi(() => ({ status: 401, body: "" })),
  ];
  expect((await cli(["check", ...flags(good.url, scratch())])).code).toBe(0);
  expect(await cli(["check", ...flags(bad.url, scratch())])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("ROLLCAGE_ENGINE_KEY"),
  });
});

test("after a replay, the API is shown the results that the exports will show", async () => {
  const api = await startApi(() => says({ content: "Go on." }));
  const source = await through(api.url);
  async function play(session, ...texts) {
    const messages = [];
    for (const text of texts) messages.push(user(text), await session.chat([...messages, user(text)]));
  }
  await play(source, "Run it.", "It took 0.12s");
  const session = await openSession(source.server.url);
  await ok(postRecording(source, session));
  await play(session, "Run it.", "It took 0.57s", "More.");
  const texts = ({ messages }) => messages.map(({ content }) => content);
  const shown = ["Run it.", "Go on.", "It took 0.12s", "Go on.", "More."];
  expect([api.seen.length, texts(api.seen[2].body)]).toEqual([3, shown]);
  expect(texts((await session.finalize()).conversations[0])).toEqual([...shown, "Go on."]);
});
