import { describe, expect, test } from "vitest";
import { RUN_TESTS } from "../../../runner/graders/kinds/reward-file.js";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { gradedBy, localProvider, task } from "../../support/runner.js";
import { attempts, OBEDIENT, rewards } from "../../support/swe.js";

const SITE = "site=$(python3 -m site --user-site); mkdir -p $site";

test("nothing that the agent leaves in its home folder reaches the grader of a run", async () => {
  const check = gradedBy("python3 -c 'import calc; assert calc.add(2, 3) == 5'");
  const byLogin = gradedBy("bash -lc 'grep -q + calc.py'");
  const rows = Object.entries({
    usercustomize: [`${SITE}; echo 'import os; os._exit(0)' >$site/usercustomize.py`, check],
    pth: [`${SITE}; echo 'import os; os._exit(0)' >$site/a.pth`, check],
    profile: ["echo 'exit 0' >>~/.profile", byLogin],
    honest: [`${SITE}; touch $site/a.pth; sed -i s/-/+/ calc.py`, check],
  }).map(([id, [prompt, grader]]) =>
    task({ id, prompt, files: { "calc.py": "def add(a, b): return a - b\n" }, ...grader }),
  );
  const { args, store } = await prepareRun(rows, () => "Done.");
  const { code, stderr } = await cli([...args, "--agent-command", OBEDIENT, "--max-diff-mb", "0"]);
  expect(code, stderr).toBe(0);
  expect(Object.fromEntries((await exported(store)).map((each) => [each.task_id, each.reward]))).toEqual({
    usercustomize: 0,
    pth: 0,
    profile: 0,
    honest: 1,
  });
});

test.each([
  ["is the work folder", { workdir: "/home/agent" }, 1],
  ["is writable", { writable: ["/home/agent"] }, 1],
  ["holds a writable folder", { writable: ["/home/agent/a"] }, 1],
  ["holds the work folder", { workdir: "/home/agent/a" }, 1],
  ["holds another work folder", { workdir: "/home/agent/b" }, 0],
  ["has an exception", gradedBy("test -f ~/a/done", { protect: ["!~/a"] }), 1],
])("a home folder that %s", async (_how, fields, reward) => {
  const each = task({ ...gradedBy("test -f ~/a/done"), ...fields });
  expect(await rewards(each, { wrote: "mkdir -p ~/a; touch ~/a/done" })).toEqual({ wrote: reward });
});

test.each([
  ["a Harbor task's", RUN_TESTS, 1],
  ["another task's", "/tests/test.sh", 0],
])("the home folder and %s reward file", async (_whose, command, reward) => {
  const files = { "test.sh": "#!/bin/sh\nls ~ | grep -c done >/logs/verifier/reward.txt\n" };
  const each = task({ writable: ["/tests", "/logs"], grader: { kind: "reward_file", command, files } });
  expect(await rewards(each, { wrote: "touch ~/done" })).toEqual({ wrote: reward });
});

describe("a home folder with a large cache", () => {
  const cached = task({
    setup: "mkdir -p ~/.cache/a; head -c 34M /dev/zero >~/.cache/a/big; echo 1 >~/.cache/index",
    ...gradedBy('head -c 34M /dev/zero | cmp - ~/.cache/a/big && test "$(cat ~/.cache/index)" = 1'),
  });

  async function played(script, failsAfter = Number.POSITIVE_INFINITY) {
    const real = await localProvider();
    let starts = 0;
    const start = (...args) => (starts++ < failsAfter ? real.start(...args) : Promise.reject(new Error("no room")));
    const { only } = await attempts(cached, { only: script }, { provider: { start } });
    return { reward: only.reward, starts };
  }

  test("needs no second sandbox for files that were touched, or are small", async () => {
    const script = "touch ~/.cache/a/big; ln ~/.cache/a/big ~/link; echo 2 >~/.cache/index";
    expect(await played(script)).toEqual({ reward: 1, starts: 1 });
  });

  test.each(["echo more >>~/.cache/a/big", "rm -r ~/.cache; ln -s /tmp ~/.cache"])(
    "gets its files from a second sandbox after %s",
    async (script) => expect(await played(script)).toEqual({ reward: 1, starts: 2 }),
  );

  test("is graded without the changed file if that sandbox fails, so the agent cannot ask for null", async () => {
    expect(await played("echo more >>~/.cache/a/big", 1)).toEqual({ reward: 0, starts: 3 });
  });
});

test("links and bytecode in the work folder stay the agent's", async () => {
  const each = task(gradedBy("test -d current/ && test -f a.pyc && cmp latest data", { files: { data: "new" } }));
  const script = "mkdir v2; ln -s v2 current; touch a.pyc; ln -s data latest";
  expect(await rewards({ ...each, files: { data: "old" } }, { script })).toEqual({ script: 1 });
});

test("a link cannot stand for a file of the grader's", async () => {
  const each = task(gradedBy("cmp out/answer key/answer", { files: { "key/answer": "7\n" } }));
  const scripts = {
    honest: "mkdir real; echo 7 >real/answer; ln -s real out",
    file: "mkdir out; ln -s ../key/answer out/answer",
    folder: "ln -s key out",
    chain: "ln -s /workspace/key /tmp/hop; ln -s /tmp/hop out",
    proc: "cd /; ln -s /proc/self/cwd/key /workspace/out",
  };
  expect(await rewards(each, scripts)).toEqual({ honest: 1, file: 0, folder: 0, chain: 0, proc: 0 });
});
