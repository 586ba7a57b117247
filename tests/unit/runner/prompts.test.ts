import { join } from "node:path";
import { expect, test } from "vitest";
import { stringify } from "yaml";
import { stepsOf } from "../../../runner/graders/kinds/nemo-gym/response.js";
import { loadTasks } from "../../../runner/loaders/load.js";
import { readTask } from "../../../runner/loaders/read-task.js";
import { taskSchema } from "../../../runner/loaders/task-schema.js";
import { planGroups } from "../../../runner/task/episodes.js";
import { promptText } from "../../../runner/task/prompt.js";
import { fenced, fencedCall } from "../../../sidecar/builtin/fenced.js";
import { checkPrompt } from "../../../src/app/agent.js";
import { jsonl, scratch } from "../../support/scratch.js";

const [system, user, assistant] = ["system", "user", "assistant"].map((role) => (content) => ({ role, content }));
const grader = { kind: "command", command: "true" };
const read = (value) => readTask({ value }, {}).task;
const own = (prompt, more) => read({ id: "t", prompt, grader, ...more });
const call = (id, text) => ({ id, type: "function", function: { name: "add", arguments: text } });

const FEW_SHOT = [system("Be brief."), user('Say "1,\n1".'), assistant("1, 1"), user("And é?")];
const WITH_CALLS = [
  user("Add."),
  { ...assistant(""), reasoning_content: "Hm.", tool_calls: [call("call_1_0", '{"a":1}'), call("call_1_1", "{}")] },
  { role: "tool", content: "1", name: "add", tool_call_id: "call_1_0" },
  { role: "tool", content: "0", tool_call_id: "call_1_1" },
];

const cell = (text) => `"${text.replaceAll('"', '""')}"`;
const csv = (prompt) => `\ufeffid,Prompt,grader.kind,grader.command\r\nt,${cell(prompt)},command,true\r\n`;
test.each([
  ["t.jsonl", jsonl([{ id: "t", prompt: FEW_SHOT, grader }])],
  ["t.yaml", stringify([{ id: "t", prompt: FEW_SHOT, grader }])],
  ["t.csv", csv(JSON.stringify(FEW_SHOT))],
  [
    "python.csv",
    csv(
      `[${FEW_SHOT.map(({ role, content }) => `{'content': ${JSON.stringify(content)}, 'role': '${role}'}`).join("\n ")}]`,
    ),
  ],
])("a list in %s gives one task, with one id", async (name, text) => {
  const [loaded] = await loadTasks(join(scratch({ [name]: text }), name));
  expect(loaded.prompt).toEqual(FEW_SHOT);
  const [id, same, other] = planGroups("r", [loaded, own(FEW_SHOT), own(FEW_SHOT.slice(1))], {}).map((each) => each.id);
  expect([id === same, id === other]).toEqual([true, false]);
});

test("text stays text, even if it spells a list", () => {
  expect(own(JSON.stringify(FEW_SHOT)).prompt).toBe(JSON.stringify(FEW_SHOT));
});

test("calls as Hugging Face and Arrow hold them get ids, and a stored task reads back the same", () => {
  const nulls = { name: null, tool_calls: null, tool_call_id: null };
  const task = own([
    {
      ...nulls,
      role: "user",
      content: [
        { type: "text", text: "Ad", image: null },
        { type: "text", text: "d." },
      ],
    },
    {
      role: "assistant",
      content: null,
      thinking: "Hm.",
      annotations: [],
      tool_calls: [
        { function: { name: "add", arguments: { a: 1, b: null } } },
        { id: null, function: { name: "add" } },
      ],
    },
    { ...nulls, role: "tool", name: "add", content: "1" },
    { ...nulls, role: "tool", content: "0" },
  ]);
  expect(task.prompt).toEqual(WITH_CALLS);
  expect(JSON.stringify(taskSchema.parse(JSON.parse(JSON.stringify(task))))).toBe(JSON.stringify(task));
});

test.each([
  [[], "prompt: needs a user message"],
  [[system("a"), user(" ")], "prompt: needs a user message"],
  [[user("a"), assistant("b")], "prompt: ends with an assistant message"],
  [[user([{ type: "input_audio" }])], "prompt[0].content[0]: is of the type input_audio"],
  [
    [user("a"), { role: "ipython", content: "b" }],
    "prompt[1].role: must be system, developer, user, assistant or tool",
  ],
  [[{ ...user("a"), images: ["x"] }], 'prompt[0]: Unrecognized key: "images"'],
  [[user(7)], "prompt[0].content: must be text"],
  [["a"], "prompt[0]: must be an object with role and content"],
  [user("a"), "prompt: must be text, or a list of messages"],
])("%j is refused", (prompt, problem) => {
  expect(own(prompt)).toContain(problem);
});

test("a table's one question stays text with the id that it had, and a longer list is kept whole", () => {
  const verl = (prompt) => read({ prompt, reward_model: { ground_truth: "2" } });
  expect(verl([system("s"), user("q")])).toMatchObject({ id: "q-27d79b064058cb24", prompt: "q", system: "s" });
  expect(verl(FEW_SHOT)).toMatchObject({ prompt: FEW_SHOT, system: null });
  expect(verl(JSON.stringify(FEW_SHOT))).toEqual(verl(FEW_SHOT));
  expect(verl(FEW_SHOT.slice(1)).id).not.toBe(verl(FEW_SHOT).id);
});

test("a NeMo Gym row's items become messages, one for each reply", () => {
  const input = [
    user([{ type: "input_text", text: "Add." }]),
    { type: "reasoning", id: "r", summary: [{ type: "summary_text", text: "Hm." }] },
    ...WITH_CALLS[1].tool_calls.map(({ id, function: fields }) => ({ type: "function_call", call_id: id, ...fields })),
    { type: "function_call_output", call_id: "call_1_1", output: "0" },
  ];
  expect(read({ responses_create_params: { input, instructions: "s" } })).toMatchObject({
    system: "s",
    prompt: WITH_CALLS.toSpliced(2, 1),
  });
});

test("with a hosted API, Gym's verifier does not get the prompt's replies as the policy's", () => {
  const saidIn = (messages) => stepsOf({}, { messages }, [], FEW_SHOT).map(({ said }) => said[0].content[0].text);
  expect(saidIn([...FEW_SHOT, assistant("é")])).toEqual(["é"]);
  expect(saidIn([user("A transcript."), assistant("Hm."), user("Go on."), assistant("é")])).toEqual(["Hm.", "é"]);
});

test("as one string, a single question is plain, and earlier turns are a transcript that a preset must ask for", () => {
  const single = own([{ role: "developer", content: "b" }, user("c")], { system: "a" });
  expect(promptText(single)).toBe("a\n\nb\n\nc");
  expect(promptText(own(WITH_CALLS))).toBe(
    '[user]\nAdd.\n\n[assistant]\n[reasoning] Hm.\n[call] add {"a":1}\n[call] add {}\n\n[tool add]\n1\n\n[tool]\n0',
  );
  expect(checkPrompt(single, { name: "p" })).toBeNull();
  expect(checkPrompt(own(FEW_SHOT), { name: "p" })).toContain("it has earlier turns, and p starts from one text");
  expect(checkPrompt(own(FEW_SHOT), { name: "p", takes_history: true })).toBeNull();
});

test("for a model with no calls, the list's system message leads, and its calls become blocks", () => {
  const tools = [{ name: "add", description: "Adds.", parameters: {}, run: () => "" }];
  const args = '{"a":\n```\n1}';
  const messages = [system("s"), user("Add."), { ...assistant("So:"), tool_calls: [call("c", args)] }, WITH_CALLS[2]];
  const [first, asked, reply, result] = fenced(tools, { messages }).opening;
  expect([first, asked, result]).toEqual([
    system(expect.stringMatching(/^s\n\nYou have these tools/)),
    user("Add."),
    user("Output:\n1"),
  ]);
  expect(fencedCall(reply.content, ["add"])).toEqual({ name: "add", body: `${args}\n` });
  expect(fenced([], { messages: FEW_SHOT }).opening).toEqual(FEW_SHOT);
});
