import { expect, test } from "vitest";
import { answerGrader } from "../../../runner/graders/kinds/answer.js";
import { lastReply } from "../../../runner/graders/reply.js";

const calling = (...calls) => ({
  role: "assistant",
  content: null,
  tool_calls: calls.map(([name, text]) => ({ function: { name, arguments: text } })),
});

async function reward(
  message,
  expected,
  { outcome = "completed", forced_call = undefined, tools = [], before = [], ...more } = {},
) {
  const spec = answerGrader.schema.parse({ kind: "answer", expected, match: "numeric", ...more });
  const conversation = async () => ({ messages: [...before, message], tools, forced_call });
  return (await answerGrader.grade(spec, { outcome, conversation })).reward;
}

test.each([
  ['{"answer": 42, "working": "3 at 14 each"}', 42, 14],
  ['{"answer": 42, "explanation": "One might think that the answer is 41."}', 42, 41],
  ['{"reasoning": "\\\\boxed{41}", "total": 42, "confidence": 0.9}', 42, 41],
  ['{"a": 6, "b": 7, "product": 42, "confidence": 1}', 42, 1],
  ['{"response": 42}', 42, 41],
  ['{"response": {"steps": ["41"], "finalAnswer": "42 apples"}}', 42, 41],
  ['{"operands": [6, 7], "result": 42}', 42, 7],
  ['{"answer": 41, "answer": 42}', 42, 41],
  ['{"answer": 12345678901234567891}', "12345678901234567891", "12345678901234567000"],
  ['{"city": "Paris", "reason": "The answer is Lyon."}', "Paris", "Lyon"],
  ['{"choice": "B", "explanation": "A is wrong"}', "B", "A"],
  ['{"answer": "Z\\u00fcrich"}', "Zürich", "Bern"],
  ['{"is_prime": false}', "false", "true"],
])("%s gives %s, and not %s", async (json, right, wrong) => {
  const match = Number.isNaN(Number(right)) ? "exact" : "numeric";
  const texts = [json, `\`\`\`json\n${json}\n\`\`\``].map((content) => ({ role: "assistant", content }));
  for (const message of [...texts, { ...calling(["final_result", json]), content: `The answer is ${wrong}.` }])
    expect([await reward(message, right, { match }), await reward(message, wrong, { match })]).toEqual([1, 0]);
});

test.each(['{"answer": [41, 42]}', '{"answer": null, "reasoning": "The answer is 42."}', '{"response": "41 or 42"}'])(
  "%s gives no single answer",
  async (content) => {
    for (const expected of [41, 42]) expect(await reward({ role: "assistant", content }, expected)).toBe(0);
  },
);

test("an expected object, and a pattern of the user's, are held against the whole output", async () => {
  const message = calling(["final_result", '{"x": 1}']);
  expect(await reward(message, '{"x": 1}', { match: "exact" })).toBe(1);
  for (const pattern of ['\\{\\s*"x": 1\\}', '\\s*\\{"x": 1\\}', "\\{[^}]*1\\}"])
    expect(await reward(message, pattern, { match: "pattern" }), pattern).toBe(1);
  expect(await reward(message, 1, { extract: '"x": (\\d)' })).toBe(1);
});

test.each([
  ["final_result_Quote", {}, 1],
  ["final_answer", {}, 1],
  ["Quote", { forced_call: true }, 1],
  ["Quote", { tools: [{}], before: [calling(["look_up", "{}"])] }, 1],
  ["look_up", { tools: [{}], before: [calling(["look_up", "{}"])] }, 0],
  ["look_up", { tools: [{}, {}] }, 0],
  ["look_up", { forced_call: true, outcome: "agent_failed" }, 0],
])("a last call to %s with %j scores %i", async (name, facts, result) => {
  expect(await reward(calling([name, '{"total": 42}']), 42, facts)).toBe(result);
});

test.each([
  ["bash", '{"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}', "The answer is 42."],
  ["submit", "{}", "The answer is 42."],
  ["Quote", '{"total": 42}', "Here it is, in 1 call."],
  ["quote", '{"total": 42}', null],
])("with %s as the only tool, the answer is found in %s or in %j", async (name, json, content) => {
  expect(await reward({ ...calling([name, json]), content }, 42, { tools: [{}] })).toBe(1);
});

test("a tag of reasoning inside a typed output is only text", async () => {
  expect(await reward({ role: "assistant", content: '{"answer": 42, "notes": "</think> 41"}' }, 42)).toBe(1);
});

test("of several calls, only the first to an output tool counts, and a verifier gets all its arguments", () => {
  const conversation = (...calls) => ({ messages: [calling(...calls)], forced_call: true });
  const calls = [
    ["add", '{"a": 1}'],
    ["final_result", '{"a": 2, "b": 3}'],
    ["final_result", '{"a": 4}'],
  ];
  expect(lastReply(conversation(...calls), "completed")).toBe('{"a": 2, "b": 3}');
  expect(lastReply(conversation(calls[0], calls[0]), "completed")).toBe("");
});
