import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { gate } from "../../support/engine.js";
import { assistant, eventsOf, ok, startSession, TOOLS, user } from "../../support/gateway.js";
import { bash, idOf, spelled, textOf, tokenizerJson, toolCall, unmerged } from "../../support/model.js";

/** The same scripted reply, as the official SDK sees it in one piece and from a stream. */
async function bothWays(plan, { more, ...options } = {}) {
  const gateway = await startSession(options);
  const streamedSession = await gateway.session();
  const request = { model: "policy", messages: [user("go")], tools: TOOLS, ...more };
  const completions = ({ base_url }) =>
    new OpenAI({ baseURL: base_url, apiKey: "any", maxRetries: 0 }).chat.completions;
  gateway.script(plan, plan);

  const whole = await completions(gateway).create(request);
  const stream = completions(streamedSession).stream({ ...request, stream_options: { include_usage: true } });
  let reasoning = "";
  for await (const chunk of stream) reasoning += chunk.choices[0]?.delta.reasoning_content ?? "";
  const streamed = await stream.finalChatCompletion();

  const view = ({ choices: [{ message, finish_reason }], usage }, thought) => ({
    content: message.content ?? "",
    reasoning: thought ?? "",
    calls: (message.tool_calls ?? []).map((call) => [call.function.name, call.function.arguments]),
    finish: finish_reason,
    usage,
  });
  const reply = view(whole, whole.choices[0].message.reasoning_content);
  expect(view(streamed, reasoning)).toEqual(reply);
  return { ...gateway, streamedSession, reply, message: whole.choices[0].message };
}

test("fault 16: a streamed call and a plain one leave the same record, with true usage", async () => {
  const { reply, finish, streamedSession, calls } = await bothWays(
    `<think>\né🙂\n</think>\n\nNaïve 🙂.\n${bash("a")}\n${bash("b")}`,
  );
  expect(reply).toMatchObject({
    content: "Naïve 🙂.",
    reasoning: "é🙂",
    finish: "tool_calls",
    calls: [
      ["bash", '{"command":"a"}'],
      ["bash", '{"command":"b"}'],
    ],
  });
  expect(reply.usage).toMatchObject({ prompt_tokens: calls[0].prompt.length, completion_tokens: calls[0].ids.length });
  const [whole, streamed] = [await finish(), await streamedSession.finish()];
  expect([whole.trained, streamed.trained]).toEqual([[0], [1]]);
  expect({ ...streamed.rows[0], response_logprobs: null }).toEqual({ ...whole.rows[0], response_logprobs: null });
});

test("fault 13: a cut reply reports its length, delivers only the whole call and keeps every id", async () => {
  const { reply, finish, status } = await bothWays({
    text: `${bash("a")}\n<tool_call>\n{"name": "bash", "argu`,
    finish: "length",
  });
  expect(reply).toMatchObject({ content: "", finish: "length", calls: [["bash", '{"command":"a"}']] });
  expect((await status()).warnings).toMatchObject([{ code: "truncated_tool_call" }]);
  expect((await finish()).trained).toEqual([0]);
});

test.each([
  ["a missing brace", '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}\n</tool_call>'],
  ["a missing name", '<tool_call>\n{"arguments": {}}\n</tool_call>'],
  ["arguments as an array", toolCall("bash", "[1]")],
  ["no closing marker", 'Here:\n<tool_call>\n{"name": "bash", "arguments": {}}'],
])("fault 14: a call with %s comes back as text, is trained and is counted", async (_, text) => {
  const { reply, message, chat, status, finish } = await bothWays(text);
  expect(reply).toMatchObject({ content: text, calls: [], finish: "stop" });
  await chat([user("go"), message, user("that was malformed")]);
  expect(await status()).toMatchObject({ faults: [], warnings: [{ code: "malformed_tool_call", count: 1 }] });
  expect(await finish()).toMatchObject({ rows: [{}], trained: [0, 2] });
});

describe("fault 15: where reasoning ends", () => {
  test("markers spelled in ordinary tokens are text", async () => {
    const talk = `I write </think> and then ${bash("fake")}`;
    const { reply } = await bothWays({
      ids: [idOf("<think>"), ...spelled(talk), idOf("</think>"), ...unmerged(bash("real"))],
    });
    expect(reply).toMatchObject({ reasoning: talk, calls: [["bash", '{"command":"real"}']] });
  });

  test("a call inside unclosed reasoning is reasoning", async () => {
    const { reply } = await bothWays(`<think>\nmaybe ${bash("ls")}`);
    expect(reply).toMatchObject({ reasoning: `maybe ${bash("ls")}`, content: "", calls: [], finish: "stop" });
  });

  test("reasoning that the prompt opened is read as reasoning", async () => {
    const { reply } = await bothWays("idea\n</think>\n\nanswer", {
      more: { chat_template_kwargs: { open_reasoning: true } },
    });
    expect(reply).toMatchObject({ reasoning: "idea", content: "answer" });
  });

  test("a model with no marker tokens is read by their spelling", async () => {
    const model = { tokenizer: tokenizerJson({ markerTokens: false }) };
    const { reply } = await bothWays({ ids: spelled(`<think>a < b</think>x <tool\n${bash("ls")}`) }, { model });
    expect(reply).toMatchObject({ reasoning: "a < b", content: "x <tool", calls: [["bash", '{"command":"ls"}']] });
  });
});

test("reasoning loses only the newlines around it", async () => {
  expect((await bothWays("<think>\n  plan. \n</think>\n\n  code")).reply).toMatchObject({
    reasoning: "  plan. ",
    content: "  code",
  });
});

test("arguments and plain text reach the agent byte for byte", async () => {
  const args = '{"2": 9007199254740993, "1": 1.0, "s": "}, \\"arguments\\": {"}';
  expect((await bothWays(`<tool_call>{"arguments" : ${args} , "name": "bash"}</tool_call>`)).reply.calls).toEqual([
    ["bash", args],
  ]);
  expect((await bothWays("\uFEFF\n  indented </think>\n\n")).reply.content).toBe("\uFEFF\n  indented </think>\n\n");
});

test("text streams while the engine samples, then keep-alives, and a call only once its turn is stored", async () => {
  const { script, request, store, session_id: id } = await startSession({ keepAliveMs: 20 });
  const held = gate();
  const text = `Early.\n${bash("ls")}`;
  script({ text, hold: held, holdAt: unmerged(text).length });
  let received = "";
  for await (const chunk of (await request([user("go")], { stream: true })).body.pipeThrough(new TextDecoderStream())) {
    received += chunk;
    if (received.includes("tool_calls")) expect(store.turns(id)).toHaveLength(1);
    const deltas = eventsOf(received.slice(0, received.lastIndexOf("\n"))).map((event) => event.choices[0].delta);
    if (deltas.map((delta) => delta.content ?? "").join("") === "Early." && JSON.stringify(deltas.at(-1)) === "{}")
      held.open();
  }
  expect(received).toMatch(/"name":"bash".*\[DONE\]\n\n$/s);
});

test("a request with no tools gets a call as text, under the model name that it used", async () => {
  const { script, request, calls } = await startSession();
  script(bash("ls"));
  const reply = await ok(
    request([{ role: "developer", content: "rules" }, user("go")], { tools: undefined, model: "mine" }),
  );
  expect(reply).toMatchObject({ model: "mine", choices: [{ message: assistant(bash("ls")) }] });
  expect(textOf(calls[0].prompt)).toMatch(/^<\|im_start\|>system\nrules/);
});
