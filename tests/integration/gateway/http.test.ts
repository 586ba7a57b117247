import { describe, expect, test } from "vitest";
import { MAX_BODY_BYTES } from "../../../common/api.js";
import { admin, ok, post, startSession, startTestGateway, user } from "../../support/gateway.js";
import { bash, TEMPLATE_WITHOUT_TOOLS, textOf } from "../../support/model.js";

test("a session's id permits sampling only", async () => {
  const { url, root, session, session_id: id, finalize } = await startSession();
  const othersSecret = new URL((await session()).reward_info_url).search;
  const reward = { reward_info: { reward: 1 } };
  for (const headers of [{}, { authorization: `Bearer ${id}` }, { authorization: "Bearer " }]) {
    const attempts = [
      post(`${url}/sessions`, {}, headers),
      fetch(`${url}/info`, { headers }),
      fetch(root, { headers }),
      post(`${root}/finalize`, {}, headers),
      ...["", "?secret=", othersSecret].map((query) => post(`${root}/reward_info${query}`, reward, headers)),
    ];
    expect((await Promise.all(attempts)).map(({ status }) => status)).toEqual(attempts.map(() => 401));
  }
  expect((await finalize()).reward).toBeNull();
});

test("a reward is finite or null, under either name", async () => {
  const { root, status } = await startSession();
  const send = (info) => post(`${root}/reward_info`, `{"reward_info": ${info}}`, admin);
  for (const [info, reward] of [
    ['{"reward_score": -0.5}', -0.5],
    ['{"reward": null}', null],
    ['{"reward": 0}', 0],
  ]) {
    await ok(send(info));
    expect((await status()).reward).toBe(reward);
  }
  for (const info of [
    '{"reward": NaN}',
    '{"reward": 1e999}',
    '{"reward": "1"}',
    "{}",
    "null",
    '{"reward": 1, "reward_score": 0}',
  ])
    expect((await send(info)).status, info).toBe(400);
  expect((await status()).reward).toBe(0);
});

test("a session's settings are checked by name", async () => {
  const { url } = await startTestGateway();
  for (const [spec, named] of [
    [{ sampling: { temprature: 1 } }, "temprature"],
    [{ sampling: { top_p: 0 } }, "sampling.top_p"],
    [{ limits: { turns: "3" } }, "limits.turns"],
  ]) {
    const response = await post(`${url}/sessions`, spec, admin);
    expect([response.status, (await response.json()).error.message]).toEqual([400, expect.stringContaining(named)]);
  }
  await ok(post(`${url}/sessions`, "", admin));
  await ok(post(`${url}/sessions`, { sampling: null, limits: { turns: null } }, admin));
});

test("an unknown session is 404, a finalized one 409, and a doubled version segment works", async () => {
  const { url, base_url: base, request, finalize } = await startSession();
  const body = { messages: [user("go")] };
  await ok(post(`${base}/v1/chat/completions`, body));
  expect((await post(`${url}/sessions/nope/v1/chat/completions`, body)).status).toBe(404);
  await finalize();
  expect((await request([user("go")])).status).toBe(409);
});

describe("a bad request is the agent's fault, never ours", () => {
  const nested = (depth) => `${'{"a":'.repeat(depth)}1${"}".repeat(depth)}`;
  const withMessages = (messages, more) => JSON.stringify({ messages, ...more });

  test.each([
    ["broken JSON", "{", "not valid JSON"],
    ["no object", "[]", "expected object"],
    ["no messages", withMessages([]), "messages"],
    ["an unknown role", withMessages([{ role: "robot", content: "x" }]), "messages[0].role"],
    ["an unknown part", withMessages([user([{ type: "hologram" }])]), "messages[0].content[0].type"],
    ["a reply in speech", withMessages([user("x")], { audio: {} }), "audio: is not supported"],
    ["several choices", withMessages([user("x")], { n: 2 }), "n: must be 1"],
    ["a bad limit", withMessages([user("x")], { max_tokens: 0 }), "max_tokens"],
    ["a forced tool that is not offered", withMessages([user("x")], { tool_choice: "required" }), "tool_choice"],
    ["what the template rejects", withMessages([user("unrenderable")]), "that message is not allowed"],
    ["deep nesting", `{"messages": [], "x": ${nested(100_000)}}`, "nests deeper"],
    ["very many values", withMessages([user(Array(300_000).fill(0))]), "more than 200000 values"],
    ["very many bad parts", withMessages([user(Array(190_000).fill(0))]), ""],
  ])("%s", async (_, body, named) => {
    const { base_url: base, status, alarms } = await startSession();
    const response = await post(`${base}/chat/completions`, body);
    expect([response.status, (await response.json()).error.message]).toEqual([400, expect.stringContaining(named)]);
    expect([(await status()).faults, alarms]).toEqual([[], []]);
  });

  test("history that is merely odd is served", async () => {
    const { script, chat } = await startSession();
    script(bash("ls"));
    const [own] = (await chat([user("x")])).tool_calls;
    const deep = { id: "x", function: { name: "f", arguments: nested(20_000) } };
    for (const calls of [[deep], Array(1000).fill(own)])
      expect((await chat([user("x"), { role: "assistant", tool_calls: calls }, user("y")])).content).toBe("unscripted");
  });

  test("a body past the limit", async () => {
    const { request } = await startSession();
    expect((await request([user("x".repeat(MAX_BODY_BYTES))])).status).toBe(413);
  });
});

test("what cannot be honoured is counted on the session", async () => {
  const { chat, calls, status, base_url: base } = await startSession({ model: { template: TEMPLATE_WITHOUT_TOOLS } });
  const image = { type: "image_url", image_url: { url: "data:," } };
  await chat([user([{ type: "text", text: "See" }, image])], {
    logprobs: true,
    response_format: null,
    parallel_tool_calls: true,
  });
  expect(textOf(calls[0].prompt)).toContain("See\n[image omitted]");
  expect((await status()).warnings).toMatchObject([
    { code: "ignored_field", detail: "logprobs" },
    { code: "media_replaced", detail: "image" },
    { code: "tools_not_rendered" },
  ]);
  expect((await ok(fetch(`${base}/models`))).data).toMatchObject([{ supports_tools: false }]);
});

test.each([{ model: { template: TEMPLATE_WITHOUT_TOOLS } }, { modelName: "another" }])(
  "a session is not continued under another model (%#), but can still be finalized",
  async (change) => {
    const before = await startSession();
    const reply = await before.chat([user("go")]);
    await before.close();
    const after = await startTestGateway({ folder: before.folder, ...change });
    const root = `${after.url}/sessions/${before.session_id}`;
    const response = await post(`${root}/v1/chat/completions`, { messages: [user("go"), reply, user("more")] });
    expect((await response.json()).error.code).toBe("model_changed");
    expect((await ok(post(`${root}/finalize`, {}, admin))).trajectories).toHaveLength(1);
  },
);
