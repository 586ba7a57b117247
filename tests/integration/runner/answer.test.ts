import { expect, test } from "vitest";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { bash } from "../../support/model.js";
import { play, replies, rewardsById, task } from "../../support/runner.js";

test("the reply comes from the gateway's record", async () => {
  const tasks = [72, 5].map((id) => task({ id, grader: { kind: "answer", expected: id, match: "numeric" } }));
  const attempts = await play(tasks, { policy: replies(bash("echo 5"), "The answer is 72.") });
  expect(rewardsById(attempts)).toEqual({ 72: 1, 5: 0 });
});

test("a run rewards the answer that was stated last", async () => {
  const rows = [5, 40].map((answer) => ({ id: answer, question: "How many?", answer }));
  const { args, store } = await prepareRun(
    rows,
    replies("I get \\boxed{5}. No, that was a slip.\n**Final answer: 40**"),
  );
  const { code, stderr } = await cli(args);
  expect(code, stderr).toBe(0);
  expect(Object.fromEntries((await exported(store)).map((each) => [each.task_id, each.reward]))).toEqual({
    5: 0,
    40: 1,
  });
});
