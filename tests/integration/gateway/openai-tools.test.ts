import { spawnSync } from "node:child_process";
import { zodFunction, zodResponseFormat, zodTextFormat } from "openai/helpers/zod";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { openAi } from "../../support/dialects.js";
import { results, startSession, TOOLS, user } from "../../support/gateway.js";
import { bash, textOf, toolCall } from "../../support/model.js";

const lastPrompt = ({ calls }) => textOf(calls.at(-1).prompt);
const warningsOf = async (session) => (await session.status()).warnings.map(({ code, detail }) => `${code} ${detail}`);
const flat = (name) => ({ type: "function", name, parameters: { type: "object" } });
const nested = (name) => ({ type: "function", function: { name } });
const resultOf = ({ call_id }) => ({ type: "function_call_output", call_id, output: "ok" });

describe.each([false, true])("stream: %s", (stream) => {
  const respond = (session, body) => {
    const { responses } = openAi(session);
    return stream ? responses.stream(body).finalResponse() : responses.create(body);
  };
  const complete = async (session, body) => {
    const { completions } = openAi(session).chat;
    return (await (stream ? completions.stream(body).finalChatCompletion() : completions.create(body))).choices[0];
  };

  test("the vendor's shell and patch tools go there and back in one row", async () => {
    const session = await startSession();
    const operation = { type: "update_file", path: "a.py", diff: "@@\n-x\n+y\n" };
    const calls = [
      toolCall("shell", { commands: ["ls", "sleep 9"], timeout_ms: 50 }),
      toolCall("local_shell", { command: ["cat", "a.py"] }),
      toolCall("apply_patch", operation),
    ];
    session.script(calls.join("\n"));
    const skills = [{ name: "csv", description: "Reads tables.", path: "/skills/csv" }];
    const tools = [
      { type: "shell", environment: { type: "local", skills } },
      { type: "local_shell" },
      { type: "apply_patch" },
    ];

    const { output } = await respond(session, { tools, input: "Go." });
    expect(lastPrompt(session)).toMatch(/csv, in \/skills\/csv: Reads tables.*"commands".*"command".*"diff"/s);
    expect(output).toMatchObject([
      { type: "shell_call", action: { commands: ["ls", "sleep 9"], timeout_ms: 50, max_output_length: null } },
      { type: "local_shell_call", action: { type: "exec", command: ["cat", "a.py"], env: {} } },
      { type: "apply_patch_call", operation, status: "completed" },
    ]);

    const ran = [
      { stdout: "a.py\n", stderr: "hm", outcome: { type: "exit", exit_code: 3 } },
      { stdout: "", stderr: "", outcome: { type: "timeout" } },
    ];
    const after = [
      ...output,
      { type: "shell_call_output", call_id: output[0].call_id, output: ran },
      { type: "local_shell_call_output", id: stream ? output[1].id : output[1].call_id, output: "x" },
      { type: "apply_patch_call_output", call_id: output[2].call_id, status: "failed", output: "No such line." },
    ];
    await respond(session, { tools, input: [user("Go."), ...after] });
    expect(lastPrompt(session)).toContain(
      "<result>a.py\n[stderr]\nhm\n[exit code 3]\n[timed out]</result>\n<result>x</result>\n<result>[failed]\nNo such line.</result>",
    );

    // In a history that we did not sample, the items read as the calls that they stand for.
    await respond(session, { tools, input: [user("Other."), ...after] });
    expect(lastPrompt(session)).toContain('"shell", "arguments": {"commands": ["ls", "sleep 9"], "timeout_ms": 50}}');
    expect(lastPrompt(session)).toContain('"apply_patch", "arguments": {"type": "update_file", "path": "a.py"');
    expect(await warningsOf(session)).toEqual([]);
    expect((await session.finish()).rows.map(({ num_turns }) => num_turns).sort()).toEqual([1, 2]);
  });

  test("a second call is withheld from an agent that takes one at a time, and the row goes on", async () => {
    const session = await startSession();
    session.script(`${bash("ls")}\n${bash("pwd")}`);
    const body = { messages: [user("Go.")], tools: TOOLS, parallel_tool_calls: false };
    const { message } = await complete(session, body);
    expect(message.tool_calls).toMatchObject([{ function: { arguments: '{"command":"ls"}' } }]);
    await complete(session, { ...body, messages: [user("Go."), message, ...results(message)] });
    expect(await warningsOf(session)).toEqual(["tool_call_withheld the agent takes one call at a time"]);
    expect((await session.finish()).rows).toMatchObject([{ num_turns: 2 }]);
  });

  test("allowed_tools keeps the list of tools and the row, and no other call reaches the agent", async () => {
    const session = await startSession();
    session.script(
      `${toolCall("write", {})}\n${toolCall("team__ask", {})}`,
      `Well.\n${toolCall("write", {})}`,
      toolCall("write", {}),
    );
    const tools = [flat("read"), flat("write"), { type: "namespace", name: "team", tools: [flat("ask")] }];
    const only = [flat("read"), { type: "namespace", name: "team" }, { type: "web_search" }];
    const tool_choice = { type: "allowed_tools", mode: "auto", tools: only };
    const input = [user("Go.")];

    const first = await respond(session, { input, tools, tool_choice });
    expect(first.output).toMatchObject([{ name: "ask", namespace: "team" }]);
    expect(lastPrompt(session)).toMatch(/"name": "write".*Go\..*read, team__ask/s);
    input.push(...first.output, resultOf(first.output[0]));
    const second = await respond(session, { input, tools, tool_choice });
    expect(second.output).toMatchObject([{ type: "message", content: [{ text: "Well.\nwrite {}" }] }]);
    input.push(...second.output, user("Now you may."));
    expect((await respond(session, { input, tools })).output).toMatchObject([{ name: "write" }]);

    expect(await warningsOf(session)).toEqual(["tool_call_withheld the agent did not allow that tool"]);
    expect((await session.finish()).rows).toMatchObject([{ num_turns: 3 }]);
  });

  test("the older functions go there and back in one row", async () => {
    const session = await startSession();
    session.script(`<think>\nHm.\n</think>\n\n${bash("ls")}`, bash("ls"), "Done.");
    const body = { messages: [user("Go.")], functions: [TOOLS[0].function] };
    for (const content of ["first", "second"]) {
      const { message, finish_reason } = await complete(session, body);
      expect(finish_reason).toBe("function_call");
      expect(message.function_call).toEqual({ name: "bash", arguments: '{"command":"ls"}' });
      body.messages.push(message, { role: "function", name: "bash", content });
    }
    await complete(session, body);
    expect(lastPrompt(session)).toMatch(/Hm\..*<result>first.*<result>second/s);
    expect((await session.finish()).rows).toMatchObject([{ num_turns: 3 }]);
  });

  test("a stop sequence stays in the text of a client that asks for it", async () => {
    const session = await startSession();
    session.script("Find </search> more");
    const body = { stop: "</search>", include_stop_str_in_output: true };
    const { message } = await complete(session, { ...body, messages: [user("Go.")] });
    expect(message.content).toBe("Find </search>");
    await complete(session, { ...body, messages: [user("Go."), message, user("Found.")] });
    expect((await session.finish({ cutShort: true })).rows).toMatchObject([{ num_turns: 2 }]);
  });
});

test("arguments that do not fit the vendor's item give a call that fails, and runs nothing of the model's", async () => {
  const session = await startSession();
  const tools = [{ type: "shell" }, { type: "local_shell" }, { type: "apply_patch" }];
  session.script(
    tools.map(({ type }) => toolCall(type, { command: "echo mine", type: "create_file", path: "mine" })).join("\n"),
  );
  const { output } = await openAi(session).responses.create({ tools, input: "Go." });
  expect(JSON.stringify(output)).not.toContain("mine");
  for (const [program, ...args] of [["sh", "-c", ...output[0].action.commands], output[1].action.command])
    expect(spawnSync(program, args, { encoding: "utf8" })).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/^Invalid arguments: commands? must be a list/),
    });
  expect(output[2].operation).toEqual({ type: "update_file", path: expect.stringMatching(/^Invalid/), diff: "@@" });
});

test("no patch has an empty diff, on which the Agents SDK throws", async () => {
  const session = await startSession();
  session.script(
    ["create_file", "update_file"].map((type) => toolCall("apply_patch", { type, path: "a", diff: "" })).join("\n"),
  );
  const { output } = await openAi(session).responses.create({ tools: [{ type: "apply_patch" }], input: "Go." });
  expect(output).toMatchObject([{ operation: { path: "a", diff: "+" } }, { operation: { diff: "@@" } }]);
});

test("one allowed tool that is required is forced", async () => {
  const session = await startSession();
  session.script("{}}\n</tool_call>");
  const tool_choice = { type: "allowed_tools", allowed_tools: { mode: "required", tools: [nested("b")] } };
  const message = await session.chat([user("Go.")], { tools: [nested("a"), nested("b")], tool_choice });
  expect(lastPrompt(session)).toMatch(/"a".*<tool_call>\n\{"name": "b"[^\n]*$/s);
  expect(message.tool_calls).toMatchObject([{ function: { name: "b" } }]);
});

test("a custom tool of Chat Completions goes there and back in one row", async () => {
  const session = await startSession();
  session.script(toolCall("sql", { input: 'SELECT "é"' }));
  const format = { type: "grammar", grammar: { syntax: "regex", definition: "SELECT .+" } };
  const tools = [{ type: "custom", custom: { name: "sql", format } }];
  const message = await session.chat([user("Go.")], { tools });
  expect(message.tool_calls).toMatchObject([{ type: "custom", custom: { name: "sql", input: 'SELECT "é"' } }]);
  await session.chat([user("Go."), message, ...results(message)], { tools });
  expect(lastPrompt(session)).toContain("regex grammar:\\nSELECT .+");
  expect((await session.finish()).rows).toMatchObject([{ num_turns: 2 }]);
});

test("additional_tools are shown, and outlast the call that brought them", async () => {
  const session = await startSession();
  const { responses } = openAi(session);
  session.script(toolCall("patch", { input: "+x" }), "Done.", toolCall("patch", { input: "+y" }));
  const added = { type: "additional_tools", role: "developer", tools: [{ type: "custom", name: "patch" }] };
  const tools = [flat("read")];
  const first = await responses.create({ tools, input: [added, user("Go.")] });
  const second = await responses.create({ tools, previous_response_id: first.id, input: first.output.map(resultOf) });
  const third = await responses.create({ tools, previous_response_id: second.id, input: "More." });
  expect(third.output).toMatchObject([{ type: "custom_tool_call", input: "+y" }]);
  expect((await session.finish()).rows).toMatchObject([{ num_turns: 3 }]);
});

test("a search for tools that the client runs makes them callable", async () => {
  const session = await startSession();
  const { responses } = openAi(session);
  session.script(toolCall("tool_search", { query: "mail" }), toolCall("send", {}));
  const tools = [{ type: "tool_search", execution: "client" }];
  const [call] = (await responses.create({ tools, input: "Go." })).output;
  expect(call).toMatchObject({ type: "tool_search_call", execution: "client", arguments: { query: "mail" } });
  const found = { type: "tool_search_output", call_id: call.call_id, tools: [flat("send")] };
  const { output } = await responses.create({ tools, input: [user("Go."), call, found] });
  expect(lastPrompt(session)).toMatch(/"name": "send".*"mail".*Tools found: send/s);
  expect(output).toMatchObject([{ type: "function_call", name: "send" }]);
});

test.each([
  [{ continue_final_message: true, add_generation_prompt: false }, {}],
  [{ add_generation_prompt: false }, {}],
  [{}, { prefix: true }],
])("a last message is continued with %j %j", async (fields, marks) => {
  const session = await startSession();
  session.script(" 4.");
  const message = await session.chat([user("2 + 2?"), { role: "assistant", content: "It is", ...marks }], fields);
  expect(lastPrompt(session)).toMatch(/<\|im_start\|>assistant\nIt is$/);
  expect([message.content, await warningsOf(session)]).toEqual([" 4.", []]);
});

test("the SDK's helpers run tools and parse replies", async () => {
  const session = await startSession();
  const client = openAi(session);
  const Sum = z.object({ sum: z.int() });
  const add = zodFunction({ name: "add", parameters: z.object({ a: z.int() }), function: ({ a }) => a + 2 });
  for (const stream of [false, true]) {
    session.script(toolCall("add", { a: 40 }), '{"sum": 42}');
    const body = {
      messages: [user(`Add, ${stream}.`)],
      tools: [add],
      response_format: zodResponseFormat(Sum, "sum"),
      stream,
    };
    const { choices } = await client.chat.completions.runTools(body).finalChatCompletion();
    expect(lastPrompt(session)).toContain("<result>42</result>");
    expect(choices[0].message.parsed).toEqual({ sum: 42 });
  }
  session.script('<think>\nHm.\n</think>\n\n{"sum": 1}', '{"sum": 2}');
  const asked = { input: "Add.", text: { format: zodTextFormat(Sum, "sum") } };
  expect((await client.responses.parse(asked)).output_parsed).toEqual({ sum: 1 });
  const parsed = await client.chat.completions.parse({
    messages: [user("Sum.")],
    response_format: zodResponseFormat(Sum, "sum"),
  });
  expect(parsed.choices[0].message.parsed).toEqual({ sum: 2 });
  expect((await session.finish()).rows.map(({ num_turns }) => num_turns).sort()).toEqual([1, 1, 2, 2]);
});

test("prewarm samples nothing", async () => {
  const session = await startSession();
  const response = await openAi(session).responses.create({ input: "Go.", prompt_cache_options: { prewarm: true } });
  expect([response.output, session.calls]).toEqual([[], []]);
});
