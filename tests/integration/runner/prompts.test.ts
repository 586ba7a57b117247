import { expect, test } from "vitest";
import { assistant, startTestGateway, system, user } from "../../support/gateway.js";
import { fullRender, textOf } from "../../support/model.js";
import { nodeAgent, play, playOne, task } from "../../support/runner.js";

const prompt = [
  system("Be brief."),
  user("What is 1 + 1?"),
  { ...assistant(""), tool_calls: [{ id: "c", type: "function", function: { name: "add", arguments: '{"a":1}' } }] },
  { role: "tool", tool_call_id: "c", content: "2" },
  assistant("The answer is 2."),
  user("And $(1 + 2)?"),
];

test("builtin's row starts with the template's rendering of the list, and only the policy's reply is trained and graded", async () => {
  const graded = (expected) =>
    task({ id: `${expected}`, prompt, tools: [], grader: { kind: "answer", expected, match: "numeric" } });
  const attempts = await play([graded(2), graded(3)], { policy: () => "3" });
  expect(Object.fromEntries(attempts.map(({ taskId, reward }) => [taskId, reward]))).toEqual({ 2: 0, 3: 1 });
  const [row, ...others] = attempts[0].session.trajectories;
  expect([row.prompt_ids, textOf(row.response_ids), others]).toEqual([await fullRender(prompt), "3<|im_end|>", []]);
});

test("a program gets the list in its input and in a file, and a text prompt's input has no more than it had", async () => {
  const command = nodeAgent(`await call(input.messages ?? [{ role: "user", content: input.task }]);
const [text, listed] = ["PROMPT", "MESSAGES"].map((name) => fs.readFileSync(process.env["ROLLCAGE_" + name + "_FILE"], "utf8"));
console.log(JSON.stringify({ input, text, listed: JSON.parse(listed) }));`);
  const gateway = await startTestGateway();
  const { input, text, listed } = (await playOne(task({ prompt }), { command, gateway })).agentResult;
  expect([input.messages, listed, text]).toEqual([prompt, prompt, input.task]);
  expect(input.task).toMatch(/^\[system\]\nBe brief.*The answer is 2\.\n\n\[user\]\nAnd \$\(1 \+ 2\)\?$/s);

  expect((await playOne(task({ prompt: "b", system: "a" }), { command, gateway })).agentResult).toEqual({
    input: { task: "a\n\nb", gateway_url: expect.any(String), agent: { step_limit: 20 } },
    text: "a\n\nb",
    listed: [system("a"), user("b")],
  });
});
