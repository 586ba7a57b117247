import { expect, test } from "vitest";
import { cli, exported, prepareRun, startCli } from "../../support/cli.js";
import { startService } from "../../support/rollouts.js";
import { nodeAgent, task } from "../../support/runner.js";

const question = (id, more) => task({ id, grader: { kind: "answer", expected: 1, match: "numeric" }, ...more });
const AGENT = ["--agent-command", nodeAgent("await ask();")];
const rewardsOf = (episodes) => episodes.map(({ reward }) => reward);

test("three tasks whose own setup fails hold back no other", async () => {
  const broken = ["a", "b", "c"].map((id) => question(id, { setup: "exit 1" }));
  const { args, store } = await prepareRun([...broken, question("sound")], () => "1");
  const { stderr } = await cli([...args, ...AGENT, "-n", "8", "--retries", "0"]);
  expect(stderr).not.toContain("paused");
  expect(rewardsOf(await exported(store))).toEqual([...Array(24).fill(null), ...Array(8).fill(1)]);
}, 300_000);

/** Brings the engine back once the pause has begun and some more calls have failed, or else when many have. */
function outage() {
  const state = { failures: 0, printed: { stderr: "" }, pausedAt: undefined };
  const policy = () => {
    if (state.printed.stderr.includes("New work is paused")) state.pausedAt ??= state.failures;
    const isOver = state.failures >= (state.pausedAt === undefined ? 50 : state.pausedAt + 5);
    return isOver ? "1" : ++state.failures && { status: 500 };
  };
  return { state, policy };
}
const FEW_AT_ONCE = [...AGENT, "--concurrency", "2", "--setup-concurrency", "1"];

test("while the engine is down, a service holds a group of 32, and loses none of it", async () => {
  const { state, policy } = outage();
  const { submit, receive, printed, counts } = await startService(FEW_AT_ONCE, policy);
  state.printed = printed;
  await submit("g", { task_id: null, task: question("q"), n: 32 });
  await expect.poll(async () => (await counts()).finished, { timeout: 280_000, interval: 500 }).toBe(1);
  expect(rewardsOf((await receive()).groups[0].episodes)).toEqual(Array(32).fill(1));
  expect(state.failures).toBeLessThan(20);
}, 300_000);

test("so does a run, though its episodes are too few to fill the pause with first attempts", async () => {
  const { state, policy } = outage();
  const { args, store } = await prepareRun([question("a"), question("b")], policy);
  const run = startCli([...args, ...FEW_AT_ONCE, "-n", "2"]);
  state.printed = run.printed;
  expect((await run.ended).code, run.printed.stderr).toBe(0);
  expect(rewardsOf(await exported(store))).toEqual([1, 1, 1, 1]);
}, 300_000);
