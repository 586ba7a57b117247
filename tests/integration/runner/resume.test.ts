import { expect, test } from "vitest";
import { whyNoReplay } from "../../../runner/attempt/replay-safety.js";
import { gradeTask } from "../../../runner/graders/index.js";
import { taskSchema } from "../../../runner/loaders/task-schema.js";
import { trainedCalls } from "../../support/engine.js";
import { startTestGateway } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { gradedBy, killOwnSupervisor, nodeAgent, play, replies, task } from "../../support/runner.js";

const BOTH = task(gradedBy("test -f first -a -f done"));

/** The sandbox is lost while the engine is at its third reply, which is then never stored. */
async function lostAtThirdReply(firstCommand, given = BOTH, flags = {}) {
  const steps = replies(bash(firstCommand), bash("true"), bash("touch done"));
  const gateway = await startTestGateway({
    policy(prompt) {
      if (gateway.calls.length !== 3) return steps(prompt);
      killOwnSupervisor();
      return { text: "too late", hold: new Promise(() => {}) };
    },
  });
  const attempts = await play(given, { gateway, retries: 1, ...flags });
  const { reward, session } = attempts.at(-1);
  expect(reward).toBe(1);
  return {
    attempts,
    outcomes: attempts.map(({ outcome }) => outcome),
    trained: trainedCalls(session.trajectories, gateway.calls),
  };
}

test("after a lost sandbox the tools run again, and only the rest is sampled", async () => {
  expect(await lostAtThirdReply("touch first; date; ls -l --full-time")).toMatchObject({
    outcomes: ["sandbox_lost", "completed"],
    trained: [0, 1, 3, 4],
  });
});

test.each([
  ["a result", "touch first; echo $RANDOM $RANDOM", /at reply 2: the result of bash differs/],
  ["a file", "echo $RANDOM $RANDOM > first", /at reply 2: the work folder's files differ .*first/],
])("where %s truly differs, it starts afresh, with no retry spent", async (_, command, where) => {
  const { attempts, outcomes, trained } = await lostAtThirdReply(command);
  expect([outcomes, trained]).toEqual([
    ["sandbox_lost", "diverged", "completed"],
    [3, 4, 5, 6],
  ]);
  expect(attempts[1]).toMatchObject({ reward: null, work: null, session: { trajectories: [] } });
  expect(attempts[1].detail).toMatch(where);
});

test.each([
  ["its task forbids it", { ...BOTH, replay_safe: false }, {}],
  ["--no-replay", BOTH, { replay: false }],
])("nothing is replayed with %s", async (_, given, flags) => {
  expect((await lostAtThirdReply("touch first", given, flags)).trained).toEqual([3, 4, 5, 6]);
});

test("an engine's failure is resumed", async () => {
  const gateway = await startTestGateway({ policy: replies(bash("touch first"), bash("touch done")) });
  gateway.script(bash("touch first"), { status: 400 });
  const command = nodeAgent(`const first = await ask();
    fs.writeFileSync("first", "");
    if ((await call([{ role: "user", content: "hi" }, first.choices[0].message, { role: "user", content: "on" }])).ok)
      fs.writeFileSync("done", "");`);
  const attempts = await play(BOTH, { gateway, command, retries: 1 });
  expect(attempts).toMatchObject([{ outcome: "engine_failed" }, { reward: 1 }]);
  expect(trainedCalls(attempts[1].session.trajectories, gateway.calls)).toEqual([0, 2]);
});

test("a reply after which the sandbox is lost twice is not replayed a third time", async () => {
  const gateway = await startTestGateway({ policy: replies(bash("touch first done")) });
  let losses = 2;
  function grader(...args) {
    if (losses-- > 0) killOwnSupervisor();
    return gradeTask(...args);
  }
  const attempts = await play(BOTH, { gateway, grader, retries: 2 });
  const trained = attempts.map(({ outcome, session }) => [outcome, trainedCalls(session.trajectories, gateway.calls)]);
  expect(trained).toEqual([
    ["sandbox_lost", [0, 1]],
    ["sandbox_lost", [0, 1]],
    ["completed", [2, 3]],
  ]);
});

test("the last try leaves behind a conversation that the engine keeps refusing", async () => {
  const solve = replies(bash("touch first done"));
  const gateway = await startTestGateway({
    policy: (prompt) => (prompt.includes("poison") ? { status: 400 } : solve(prompt)),
  });
  gateway.script(bash("echo poison"));
  const command = nodeAgent(`const { message } = (await ask()).choices[0];
    if ((await call([{ role: "user", content: "hi" }, message, { role: "user", content: "on" }])).ok)
      for (const name of ["first", "done"]) fs.writeFileSync(name, "");`);
  const attempts = await play(BOTH, { gateway, command, retries: 2 });
  expect(attempts).toMatchObject([{ outcome: "engine_failed" }, { outcome: "engine_failed" }, { reward: 1 }]);
});

test("a task whose agent reaches outside its sandbox is replayed only if it says so", () => {
  const toolbox = { host: [{ name: "look", isReadOnly: true }, { name: "send" }], offered: ["bash"] };
  const why = (fields) => whyNoReplay(taskSchema.parse(task(fields)), toolbox);
  for (const safe of [{}, { network: ["setup", "grading"] }, { tools: ["look"] }]) expect(why(safe)).toBeNull();
  for (const [fields, cause] of [
    [{ network: ["agent"] }, /network/],
    [{ tools: ["look", "send"] }, /host tools/],
  ]) {
    expect(why(fields)).toMatch(cause);
    expect(why({ ...fields, replay_safe: true })).toBeNull();
  }
});
