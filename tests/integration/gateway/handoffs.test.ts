// The requests have the shapes that the OpenAI Agents SDK, LangGraph and Pydantic AI give them.
import { describe, expect, test } from "vitest";
import { admin, assistant, ok, post, results, startSession, system, user } from "../../support/gateway.js";
import { textOf, toolCall } from "../../support/model.js";

const tool = (name, properties = {}) => ({
  type: "function",
  function: { name, parameters: { type: "object", properties } },
});
const offering = (...names) => ({ tools: names.map((name) => tool(name)) });
const typed = (properties) => ({ tools: [tool("final_result", properties)], tool_choice: "required" });
const formatted = (properties) => ({
  tools: [],
  response_format: { type: "json_schema", json_schema: { name: "out", schema: { type: "object", properties } } },
});
const JSON_MODE = { tools: [], response_format: { type: "json_object" } };
const [NUMBER, TEXT, YES_OR_NO] = [{ type: "integer" }, { type: "string" }, { type: "boolean" }];
const TASK = user("What is 6 times 7?");
const [TRIAGE, MATHS] = [system("Route the question."), system("You do sums.")];
const thinking = (thought, reply) => `<think>\n${thought}\n</think>\n\n${reply}`;

async function program(spec?) {
  const session = await startSession({ spec });
  /** One call, which the model answers with `reply`. Gives what an agent appends to its history. */
  const step = async (messages, options, reply) => {
    session.script(reply);
    const message = await session.chat(messages, options);
    return [message, ...(message.tool_calls ? results(message) : [])];
  };
  const end = async () => {
    const { messages } = await ok(fetch(`${session.root}/conversation`, { headers: admin }));
    const { warnings } = await session.status();
    const { rows, trained } = await session.finish();
    expect(trained, "each turn is trained once").toEqual(session.calls.map((_, at) => at));
    const { content, tool_calls: calls } = messages.at(-1);
    return {
      answer: content ?? calls[0].function.arguments,
      rows: rows.map((row) => `${row.kind} ${row.branch_reason} ${row.num_turns}`),
      warnings: warnings.map(({ code }) => code).filter((code) => /^(side_call|row_per)/.test(code)),
    };
  };
  const triage = (name = "transfer_to_maths", args = {}, text = "") =>
    step([TRIAGE, TASK], offering(name), thinking("a sum", text + toolCall(name, args)));
  return { ...session, step, end, triage, lastPrompt: () => textOf(session.calls.at(-1).prompt) };
}

describe("the main conversation follows a handoff", () => {
  test("with the whole history, and the next agent sees the reasoning that the program dropped", async () => {
    const { step, end, triage, lastPrompt } = await program();
    const [call, result] = await triage("escalate", { why: "sums" });
    const history = [MATHS, TASK, { ...call, reasoning_content: undefined }, result];
    history.push(...(await step(history, offering("multiply"), toolCall("multiply", { a: 6, b: 7 }))));
    await step(history, offering("multiply"), "42");
    expect(lastPrompt()).toMatch(/You do sums.*<think>\na sum\n<\/think>/s);
    expect(await end()).toEqual({ answer: "42", rows: ["branch null 1", "main handoff 2"], warnings: [] });
  });

  test("with reasoning echoed in the text, which is shown once, and with other call ids", async () => {
    const { step, end, triage, lastPrompt } = await program();
    const [call, result] = await triage("escalate", { why: "sums" });
    const echo = { ...assistant("<thinking>a sum</thinking>"), tool_calls: [{ ...call.tool_calls[0], id: "1" }] };
    await step([MATHS, TASK, echo, { ...result, tool_call_id: "1" }], offering(), "42");
    expect(lastPrompt().match(/<think\w*>\s*a sum/g)).toEqual(["<think>\na sum"]);
    expect((await end()).answer).toBe("42");
  });

  const summary = (call) => assistant(`So far:\n1. user: ${TASK.content}\n2. ${JSON.stringify(call.tool_calls)}`);
  test.each([
    ["calls are filtered out", "transfer_to_maths", { why: "sums" }, () => [TASK, assistant("One moment.")]],
    ["calls are filtered out, and the tool has the program's own name", "escalate", {}, () => [TASK]],
    ["a filter writes a new history", "transfer_to_maths", {}, () => [user("6 * 7")]],
    ["the history is folded into one message", "escalate", { why: "sums" }, (call) => [summary(call)]],
  ])("when %s", async (_, name, args, filter) => {
    const { step, end, triage } = await program();
    const [call] = await triage(name, args, "One moment.");
    await step([MATHS, ...filter(call)], offering(), "42");
    await step([system("Is this polite?"), TASK], formatted({ polite: YES_OR_NO }), '{"polite": true}');
    expect((await end()).answer).toBe("42");
  });

  test("along a chain, and back to an agent that has spoken", async () => {
    const { step, end, triage } = await program();
    const history = [TASK, ...(await triage())];
    const pass = async (agent, to, offered = to) =>
      history.push(...(await step([agent, ...history], offering(offered), toolCall(to, {}))));
    await pass(MATHS, "transfer_to_units");
    await pass(system("You know units."), "transfer_to_triage");
    await pass(TRIAGE, "transfer_to_maths");
    await step([MATHS, ...history], offering("transfer_to_units"), "42");
    const rows = ["branch handoff 1", "branch null 2", "main handoff 2"];
    expect(await end()).toEqual({ answer: "42", rows, warnings: [] });
  });

  test("back to a supervisor, which is shown only its worker's last message", async () => {
    const { step, end, triage } = await program();
    const history = [TASK, ...(await triage())];
    const work = await step([MATHS, ...history], offering("multiply"), toolCall("multiply", { a: 6, b: 7 }));
    const report = await step([MATHS, ...history, ...work], offering("multiply"), "It is 42.");
    const back = { id: "7d1f", type: "function", function: { name: "transfer_back_to_triage", arguments: "{}" } };
    const handBack = { ...assistant("Transferring back"), tool_calls: [back] };
    await step([TRIAGE, ...history, ...report, handBack, ...results(handBack)], offering("transfer_to_maths"), "42");
    expect(await end()).toEqual({ answer: "42", rows: ["branch handoff 2", "main null 2"], warnings: [] });
  });

  test("by previous_response_id with new instructions", async () => {
    const { script, base_url, end, lastPrompt } = await program();
    const respond = (instructions, name, input, previous?) =>
      ok(
        post(`${base_url}/responses`, {
          instructions,
          input,
          tools: [{ type: "function", name }],
          previous_response_id: previous?.id,
        }),
      );
    const resultOf = ({ output }) => [{ type: "function_call_output", call_id: output.at(-1).call_id, output: "ok" }];
    script(thinking("a sum", toolCall("escalate", { why: "sums" })), toolCall("multiply", { a: 6 }), "42");
    const first = await respond("Route.", "escalate", [TASK]);
    const second = await respond("You do sums.", "multiply", resultOf(first), first);
    await respond("You do sums.", "multiply", resultOf(second), second);
    expect(lastPrompt()).toContain("a sum");
    expect(await end()).toEqual({ answer: "42", rows: ["branch null 1", "main handoff 2"], warnings: [] });
  });

  test("through instructions that change at each turn, with a warning", async () => {
    const { step, end } = await program();
    const history = [TASK];
    for (const reply of [toolCall("add", { a: 1 }), toolCall("add", { a: 2 }), "42"])
      history.push(...(await step([system(`Step ${history.length}`), ...history], offering("add"), reply)));
    const rows = ["branch null 1", "branch handoff 1", "main handoff 1"];
    expect(await end()).toEqual({ answer: "42", rows, warnings: ["row_per_turn"] });
  });

  test("through instructions and tools that both change at each turn, with a warning", async () => {
    const { step, end } = await program();
    const history = [TASK];
    for (const name of "abcd") {
      const reply = name === "d" ? "42" : toolCall(name, { n: 1 });
      history.push(...(await step([system(name), ...history], offering(name), reply)));
    }
    expect(await end()).toMatchObject({ answer: "42", warnings: ["row_per_turn"] });
  });

  test("to a last call with no tools, when the steps have run out", async () => {
    const { step, end } = await program();
    const work = await step([MATHS, TASK], offering("add"), toolCall("add", { a: 1 }));
    await step([MATHS, TASK, ...work, user("No more steps. Answer now.")], offering(), "42");
    expect(await end()).toMatchObject({ answer: "42", warnings: [] });
  });

  test("through a chat with no tools whose instructions hold the time", async () => {
    const { step, end } = await program();
    const at = (time) => system(`You are a patient tutor. It is ${time}.`);
    const first = await step([at("10:59"), TASK], offering(), "41");
    await step([at("11:00"), TASK, ...first, user("Sure?")], offering(), "42");
    expect((await end()).answer).toBe("42");
  });
});

describe("after a finished answer, a call that repeats the history", () => {
  const OTHER = system("Do something else.");
  const cases: [string, boolean, object[], object[], object, string][] = [
    ["goes on as an agent with its own tools", true, [OTHER], [user("Check it.")], offering("check"), "new"],
    ["goes on with the same tools", true, [OTHER], [user("Check it.")], offering("add", "save"), "new"],
    ["gives the answer a format", true, [], [], formatted({ total: NUMBER, sure: YES_OR_NO }), "{}"],
    [
      "gives it a type, by a tool",
      true,
      [OTHER],
      [user("Now type it.")],
      typed({ total: NUMBER }),
      '", "arguments": {}}',
    ],
    ["writes a title", false, [OTHER], [user("Write a title.")], offering(), "new"],
    ["summarises under the same instructions", false, [MATHS], [user("Summarise.")], offering(), "new"],
    ["summarises with no further message", false, [OTHER], [], offering(), "new"],
    ["extracts facts in JSON mode", false, [OTHER], [user("List the facts.")], JSON_MODE, "{}"],
    ["judges in a format", false, [OTHER], [], formatted({ score: NUMBER, why: TEXT }), "{}"],
    ["judges by a tool", false, [OTHER], [user("Right?")], typed({ right: YES_OR_NO }), '", "arguments": {}}'],
    ["saves memories with some of the agent's tools", false, [OTHER], [user("Save.")], offering("save"), "new"],
  ];
  test.each(cases)("%s", async (_, takesOver, before, after, options, reply) => {
    const { step, end } = await program();
    const history = [TASK, ...(await step([MATHS, TASK], offering("add", "save"), toolCall("add", { a: 1 })))];
    history.push(...(await step([MATHS, ...history], offering("add", "save"), "42")));
    await step([...before, ...history, ...after], options, reply);
    const { answer, warnings } = await end();
    expect([answer !== "42", warnings]).toEqual([takesOver, takesOver ? [] : ["side_call_assumed"]]);
  });

  test("does not take over if it has a label, and is not warned of", async () => {
    const { step, end } = await program({ call_rules: [{ label: "subagent", system: "something else" }] });
    const answer = await step([MATHS, TASK], offering("add"), "42");
    await step([OTHER, TASK, ...answer, user("Check it.")], offering("check"), "fine");
    expect(await end()).toMatchObject({ answer: "42", warnings: [] });
  });
});

describe("a program that gives one agent's answer to the next", () => {
  const DRAFT = "Multiply 6 by 7.";
  test.each([
    ["as it is", DRAFT, offering(), "42", "42"],
    ["in its own words, with tools", `Plan: ${DRAFT}`, offering("multiply"), "42", "42"],
    ["in its own words, for a typed output", `Plan: ${DRAFT}`, formatted({ total: NUMBER }), "{}", "{}"],
    ["in its own words alone, as for a title", `Plan: ${DRAFT}`, offering(), "Sums", DRAFT],
    ["in its own words, in JSON mode, as for saving memories", `Said: ${DRAFT}`, JSON_MODE, "{}", DRAFT],
    ["to be scored", DRAFT, formatted({ score: NUMBER }), "{}", DRAFT],
  ])("%s", async (_, input, options, reply, answer) => {
    const { step, end } = await program();
    await step([system("Plan."), TASK], offering("search"), DRAFT);
    await step([system("Is this plan good?"), user(DRAFT)], formatted({ good: YES_OR_NO }), '{"good": true}');
    await step([MATHS, user(input)], options, reply);
    expect(await end()).toMatchObject({ answer, warnings: answer === DRAFT ? ["side_call_assumed"] : [] });
  });

  test.each([
    ["an agent with tools goes on", offering("multiply"), "42", []],
    ["one with none can be a critic", offering(), DRAFT, ["side_call_assumed"]],
  ])("as a user's message after the task: %s", async (_, options, answer, warnings) => {
    const { step, end } = await program();
    await step([system("Plan."), TASK], offering("search"), DRAFT);
    await step([MATHS, TASK, user(DRAFT)], options, "42");
    expect(await end()).toMatchObject({ answer, warnings });
  });

  test("is not one whose later call holds a short answer by chance", async () => {
    const { step, end } = await program();
    await step([MATHS, TASK], offering("multiply"), "42");
    await step([system("Tidy up."), user("Close ticket 1425.")], offering("close"), "Closed.");
    expect(await end()).toMatchObject({ answer: "42", warnings: ["side_call_assumed"] });
  });

  test.each([
    [offering("add"), { answer: "42", warnings: [] }],
    [offering(), { answer: '{"to": "maths"}', warnings: ["side_call_assumed"] }],
  ])("by a router's choice is followed or warned of: %j", async (options, expected) => {
    const { step, end } = await program();
    await step([TRIAGE, TASK], formatted({ to: TEXT }), '{"to": "maths"}');
    await step([MATHS, TASK], options, "42");
    expect(await end()).toMatchObject(expected);
  });

  test("through several steps ends with the last", async () => {
    const { step, end } = await program();
    let input = TASK.content;
    for (const [at, reply] of [DRAFT, "6 * 7", "It is 42", "42"].entries()) {
      await step([system(`You are step ${at}.`), user(input)], offering(), reply);
      input = reply;
    }
    expect((await end()).answer).toBe("42");
  });
});

describe("the main conversation stays", () => {
  test("with an agent that calls another as a tool, even if the episode ends in that one", async () => {
    const { step, end, triage } = await program();
    await triage("ask_maths", { input: TASK.content }, "Asking.");
    await step([MATHS, TASK], offering("multiply"), "42");
    expect((await end()).answer).toBe("Asking.");
  });

  test("with an agent whose fork outlasts it", async () => {
    const { step, end, triage } = await program();
    const history = [TASK, ...(await triage("fork", { job: "look" }))];
    const forked = await step([MATHS, ...history], offering("look"), toolCall("look", { at: 1 }));
    await step([TRIAGE, ...history], offering("fork"), "42");
    await step([MATHS, ...history, ...forked], offering("look"), "late");
    expect((await end()).answer).toBe("42");
  });

  test.each([
    ["a format", formatted({ homework: YES_OR_NO, reasoning: TEXT }), "{}"],
    ["a tool", typed({ homework: YES_OR_NO }), '", "arguments": {}}'],
  ])("with an agent that has no tools, after a guardrail with %s", async (_, options, verdict) => {
    const { step, end } = await program();
    await step([system("Is this homework?"), TASK], options, verdict);
    await step([MATHS, TASK], offering(), "42");
    await step([system("Is this polite?"), user("42")], options, verdict);
    expect(await end()).toMatchObject({ answer: "42", warnings: [] });
  });

  test("with an agent whose own answer is a yes or a no", async () => {
    const { step, end } = await program();
    await step([MATHS, TASK], formatted({ even: YES_OR_NO }), '{"even": true}');
    await step([user("Write a title.")], offering(), "Sums");
    expect((await end()).answer).toBe('{"even": true}');
  });
});

test("a prompt's own assistant turns are never taken for ours, even if we then say the same", async () => {
  const { step, end, lastPrompt } = await program();
  const history = [user("21 times 2?"), assistant("42"), TASK];
  const options = offering("add");
  await step([MATHS, ...history], options, thinking("first try", "42"));
  await step([MATHS, ...history], options, thinking("second try", "42"));
  expect(lastPrompt()).not.toContain("first try");
  await step([TRIAGE, ...history, assistant("42"), user("Check it.")], offering("check"), "Yes, 42.");
  expect(lastPrompt()).not.toContain("first try");
  expect(await end()).toMatchObject({
    answer: "Yes, 42.",
    rows: ["branch null 1", "branch resampled 1", "main handoff 1"],
  });
});
