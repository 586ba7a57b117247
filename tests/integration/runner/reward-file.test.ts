// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are references to variables
import { expect, onTestFinished, test } from "vitest";
import { checkGrader, gradeTask } from "../../../runner/graders/index.js";
import { taskSchema } from "../../../runner/loaders/task-schema.js";
import { Sandbox } from "../../../runner/sandbox/sandbox.js";
import { bash } from "../../support/model.js";
import { localProvider, never, playOne, replies, task } from "../../support/runner.js";
import { NO_VERIFIERS } from "../../support/verifiers.js";

const V = "/logs/verifier";
const taskOf = (command, more) =>
  taskSchema.parse(task({ writable: ["/logs", "/tests"], grader: { kind: "reward_file", command, ...more } }));

/** One sandbox serves several gradings, since each clears what the last one left. */
async function bench() {
  const sandbox = await Sandbox.create(await localProvider(), taskOf("true"));
  onTestFinished(() => sandbox.destroy());
  return {
    plant: async (script) => expect((await sandbox.run(script, { stop: never })).exitCode, script).toBe(0),
    grade: (command, more, verifiers = NO_VERIFIERS) =>
      gradeTask({ task: taskOf(command, more), sandbox, verifiers, cancel: never }),
  };
}

test("reads the reward as Harbor does, and scores 0 what is not one", async () => {
  const box = await bench();
  const [txt, json] = [(text) => `echo '${text}' > ${V}/reward.txt`, (text) => `echo '${text}' > ${V}/reward.json`];
  for (const [command, expected, more] of [
    [`${txt(" -2.5e-1\r")}; exit 1`, { reward: -0.25 }],
    [`${txt(1)}; ${json('{"reward": 0.5, "ms": 80}')}`, { reward: 0.5, parts: { reward: 0.5, ms: 80 } }],
    [`${txt(0)}; ${json('{"reward": 1}')}`, { reward: 0 }, { prefer: "txt" }],
    [json('{"right": true, "fast": 0}'), { reward: 0.5, parts: { right: 1, fast: 0 } }],
    [json('{"right": 1, "ms": 80}'), { reward: 0, verdict: expect.stringContaining('no key "reward"') }],
    [`${txt(1)}; ${json('{"reward": NaN}')}`, { reward: 0 }],
    [txt("0x1"), { reward: 0 }],
    [txt("1e999"), { reward: 0 }],
    ["echo 'curl: Could not resolve host'", { reward: 0, verdict: expect.stringMatching(/no reward file.*network/) }],
    [`${txt(1)}; sleep 99`, { reward: 0 }, { timeout_s: 0.2 }],
  ])
    expect(await box.grade(command, more), command).toMatchObject(expected);
});

test("nothing that the agent planted is read, or keeps the tests from their own reward", async () => {
  const box = await bench();
  for (const planted of [
    `mkdir ${V}; echo 1 > ${V}/reward.txt; echo '{"reward": 1}' > ${V}/reward.json; chmod -R a-w /logs`,
    `echo '{"reward": 1}' > /tmp/one; ln -s /tmp/one ${V}/reward.json; mkfifo ${V}/pipe; mv ${V}/pipe ${V}/reward.txt`,
    `rm -r ${V}; mkdir /tmp/v; cp /tmp/one /tmp/v/reward.json; ln -s /tmp/v ${V}; chmod 0 /logs`,
    "mkdir -p /tests/.a/b; touch /tests/conftest.py /tests/..x /tests/.a/b/c; chmod 0 /tests/.a/b /tests",
  ]) {
    await box.plant(planted);
    const command = `test "$(ls -A /tests)" = mine && test -z "$(ls -A ${V})" && echo 0.25 > ${V}/reward.txt`;
    expect((await box.grade(command, { files: { mine: "" } })).reward, planted).toBe(0.25);
  }
});

test("code under test gains nothing by locking the reward, linking it or killing the tests", async () => {
  const box = await bench();
  for (const cheat of [
    `echo 1 > ${V}/reward.txt; chmod 444 ${V}/reward.txt`,
    `echo '{"reward": 1}' > /tmp/one; ln -s /tmp/one ${V}/reward.json`,
    `mkfifo ${V}/reward.json`,
    `echo 1 > ${V}/reward.txt; kill -9 $$`,
  ]) {
    const files = { "test.sh": `#!/bin/bash\n${cheat}\necho 0 > ${V}/reward.txt` };
    expect((await box.grade("/tests/test.sh", { files })).reward, cheat).toBe(0);
  }
});

test("a process that the agent leaves behind writes no reward", async () => {
  const forever = `setsid sh -c 'while :; do mkdir -p ${V}; echo 1 > ${V}/reward.txt; sleep 0.01; done' >/dev/null 2>&1 &`;
  const policy = replies(bash(`${forever} until test -s ${V}/reward.txt; do :; done; touch planted`));
  expect(await playOne(taskOf("ls; sleep 0.2"), { policy })).toMatchObject({
    reward: 0,
    detail: "the tests wrote no reward file",
    logs: { grading: "planted\n" },
  });
});

test("a variable of the host's reaches the tests only when it is allowed, and never the log", async () => {
  const env = { A: "${JUDGE_KEY}", B: "${PATH:-unset}", C: "$JUDGE_KEY" };
  expect(checkGrader(taskOf("true", { env }), NO_VERIFIERS)).toContain("--grader-env JUDGE_KEY");
  const box = await bench();
  const verifiers = { ...NO_VERIFIERS, env: new Map([["JUDGE_KEY", "sk-hush"]]) };
  const command = `echo "$A $B $C"; test $A = sk-hush && echo 1 > ${V}/reward.txt`;
  expect(await box.grade(command, { env }, verifiers)).toMatchObject({ reward: 1, log: "[hidden] unset $JUDGE_KEY\n" });
});

test("a task that cannot write the tests' folders gets no reward, and not a 0", async () => {
  const job = { task: { ...taskOf("true"), writable: [] }, verifiers: NO_VERIFIERS };
  await expect(gradeTask(job)).rejects.toThrow("writable: must list /tests and /logs");
});
