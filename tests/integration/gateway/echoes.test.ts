import { describe, expect, test } from "vitest";
import { assistant, ok, post, results, startSession, user } from "../../support/gateway.js";
import { bash, textOf } from "../../support/model.js";

const THOUGHT = "<think>\nplan\n</think>\n\n";
const CALLS = `${THOUGHT}Looking.\n${bash("a")}\n${bash("b")}`;

const withIds = (spell) => (reply) => {
  const echo = { ...reply, tool_calls: reply.tool_calls.map((call, at) => ({ ...call, id: spell(call.id, at) })) };
  return [echo, ...results(echo, "first", "second")];
};
const withCalls = (reply, change) => ({
  ...reply,
  tool_calls: reply.tool_calls.map((call) => ({ ...call, function: { ...call.function, ...change } })),
});
const saying = (reply, content) => ({ ...reply, content, reasoning_content: undefined });
const answered = (reply) => results(reply, "first", "second");
const numbered = withIds((_, at) => `own-${at}`);

/** Three turns, with each reply echoed anew in every request. */
async function play(reply, echo) {
  const { chat, calls, finish, status } = await startSession({ policy: () => reply });
  const replies = [];
  while (replies.length < 3) replies.push(await chat([user("go"), ...replies.flatMap(echo)]));
  const warnings = (await status()).warnings.map(({ code }) => code);
  const { rows, trained } = await finish();
  expect(trained).toEqual([0, 1, 2]);
  return { reasons: rows.map((row) => row.branch_reason), warnings, prompt: textOf(calls[2].prompt) };
}

describe("one row, with the same prompt as for a plain echo", () => {
  let drawn = 0;
  test.each(
    Object.entries({
      "ids of letters and digits": withIds((id) => id.replace(/[^a-z0-9]/g, "")),
      "ids cut to 9 characters": withIds((id) => id.slice(0, 9)),
      "ids cut to their end": withIds((id) => id.slice(-9)),
      "ids that are all the same": withIds(() => "call_0"),
      "empty ids": withIds(() => ""),
      "new ids in each request": withIds(() => `id-${drawn++}`),
      "prefixed ids, with arguments tidied": (reply) =>
        withIds((id) => `toolu_${id}_1`)(withCalls(reply, { arguments: '{"added": false}' })),
      "its own ids, with results as they finish": (reply) => {
        const [echo, first, second] = numbered(reply);
        return [echo, second, first];
      },
      "respelled ids, with calls in another order": (reply) => {
        const [echo, ...both] = withIds((id) => id.toUpperCase())(reply);
        return [{ ...echo, tool_calls: echo.tool_calls.toReversed() }, ...both];
      },
      "its own ids, and reasoning in the text": (reply) => numbered(saying(reply, "<think>plan</think>Looking.")),
      "text, then calls": (reply) => [assistant("Looking."), saying(reply, null), ...answered(reply)],
      "calls, then text": (reply) => [saying(reply, null), assistant("Looking."), ...answered(reply)],
      "a message for each part": (reply) => [
        assistant(THOUGHT),
        assistant("Looking."),
        ...reply.tool_calls.map((call) => ({ role: "assistant", tool_calls: [call] })),
        ...answered(reply),
      ],
    }),
  )("calls with %s", async (_, echo) => {
    const { reasons, prompt } = await play(CALLS, echo);
    expect(reasons).toEqual([null]);
    expect(prompt).toMatch(/^(?:.*?plan\n<\/think>\n\nLooking\.\n<tool_call>.*?first.*?second){2}/s);
    expect(prompt.match(/Looking/g)).toHaveLength(2);
  });

  test.each([
    ["<think>", "Hi.", ["<think>\nplan\n</think>\n\nHi."]],
    ["<thinking>", "Hi.", ["<thinking>\nplan\n</thinking>\nHi."]],
    ["[THINK]", "Hi.", ["[THINK]plan[/THINK]Hi."]],
    ["only a closing tag", "Hi.", ["plan</think>Hi."]],
    ["reasoning in a message of its own", "Hi.", ["<think>\nplan\n</think>", "Hi."]],
    ["JSON written again", '{ "b": 1.0,\n "a": ["\\u00e9"] }', ['{"a":["é"],"b":1}']],
  ])("text with %s", async (_, text, parts) => {
    const played = await play(THOUGHT + text, () => [...parts.map(assistant), user("more")]);
    expect(played).toEqual(await play(THOUGHT + text, (reply) => [reply, user("more")]));
    expect(played.reasons).toEqual([null]);
  });

  test.each([[[user("go")]], [[]]])(
    "a reply that the dialect joins to the message before it, after %j",
    async (start) => {
      const { base_url, script, finish } = await startSession();
      const input = [...start, assistant("What happened so far.")];
      const respond = () => ok(post(`${base_url}/responses`, { input, tools: [{ type: "function", name: "bash" }] }));
      script(`${THOUGHT}Looking.\n${bash("a")}`);
      const { output } = await respond();
      input.push(...output, { type: "function_call_output", call_id: output.at(-1).call_id, output: "ok" });
      await respond();
      expect(await finish()).toMatchObject({ rows: [{ num_turns: 2 }], trained: [0, 1] });
    },
  );
});

describe("a true edit reaches the model, and a row for each turn is warned of", () => {
  const text = (content) => () => [assistant(content), user("more")];
  test.each([
    ["its own ids and other arguments", CALLS, (reply) => numbered(withCalls(reply, { arguments: '{"EDIT": 1}' }))],
    ["its own ids and another name", CALLS, (reply) => numbered(withCalls(reply, { name: "EDIT" }))],
    ["its own ids and other text", CALLS, (reply) => numbered(saying(reply, "EDIT"))],
    ["other text in a message before the calls", CALLS, (reply) => [assistant("EDIT"), reply, ...answered(reply)]],
    ["other reasoning in the text", `${THOUGHT}Hi.`, text("<think>EDIT</think>Hi.")],
    ["other text after our reasoning", `${THOUGHT}Hi.`, text("<think>plan</think>EDIT")],
    ["another tag", `${THOUGHT}Hi.`, text("<EDIT>plan</EDIT>Hi.")],
    ["a field added to JSON", '{"a": 1}', text('{"a": 1, "EDIT": null}')],
    ["spacing inside a JSON string", '{"a": "ED IT"}', text('{"a": "EDIT"}')],
  ])("%s", async (_, reply, echo) => {
    const { reasons, warnings, prompt } = await play(reply, echo);
    expect([reasons, warnings]).toEqual([[null, "reply_edited", "reply_edited"], ["row_per_turn"]]);
    expect(prompt).toContain("EDIT");
  });

  test("the agent's own message after our reply is kept", async () => {
    const { reasons, prompt } = await play("Hi.", (reply) => [reply, assistant("EDIT"), user("more")]);
    expect([reasons, prompt.match(/EDIT/g).length]).toEqual([[null], 2]);
  });
});

test("of two equal replies, a respelled id picks the one that it came from", async () => {
  const { script, chat, calls, finish } = await startSession();
  script(`<think>one</think>${bash("a")}`, `<think>two</think>${bash("a")}`);
  const first = await chat([user("go")]);
  await chat([user("go")]);
  await chat([user("go"), ...withIds((id) => id.replace("_", ""))({ ...first, reasoning_content: undefined })]);
  expect(textOf(calls[2].prompt)).toContain("<think>one");
  expect((await finish()).trained).toEqual([0, 1, 2]);
});
