// Honest work that a default guard could cost its reward.
import { expect, test } from "vitest";
import { runnerFiles } from "../../../runner/graders/guards/runner-files.js";
import { taskSchema } from "../../../runner/loaders/task-schema.js";
import { withEarlierSettings } from "../../../sidecar/files/runner-settings.js";
import { cli, prepareRun } from "../../support/cli.js";
import { gradedBy, localProvider, task } from "../../support/runner.js";
import { CALC, FIX, write } from "../../support/runner-cheats.js";
import { OBEDIENT, rewards } from "../../support/swe.js";

const TESTS = `import unittest, calc
class T(unittest.TestCase):
    def test_add(self): self.assertEqual(calc.add(2, 3), 5)
`;
const files = { ...CALC, "test_calc.py": TESTS };
const graded = gradedBy("python3 -m unittest");

test("a run warns once of a task that seems to ask for a guarded file", async () => {
  const rows = Object.entries({
    named: "sed -i s/5/-1/ test_calc.py",
    unnamed: "sed -i s/5/-1/ test*",
    scored: `echo >>test_calc.py; ${FIX}`,
    idle: "cat test_calc.py",
  }).map(([id, prompt]) => task({ id, prompt, files, ...graded }));
  const { args } = await prepareRun(rows, () => "Done.");
  const { code, stderr } = await cli([...args, "--agent-command", OBEDIENT, "-n", "3"]);
  expect(code, stderr).toBe(0);
  const warned = [...stderr.matchAll(/the task (\w+) scored 0 .*"protect": \["!test_calc.py"\]/g)];
  expect(warned.map(([, id]) => id).sort()).toEqual(["named", "unnamed"]);
});

test("a file that the solution only rewrites stays guarded", async () => {
  const each = task({ files, ...graded, solution: "sed -i 's/a - b/a + b/' *.py" });
  expect(await rewards(each, { edit: "sed -i s/5/-1/ test_calc.py", FIX })).toEqual({ edit: 0, FIX: 1 });
});

test("the tests grader keeps a solution's module that is named like Python's own", async () => {
  const solution = write("colorama.py", "");
  const command = "test -f colorama.py && python3 -m unittest -v";
  const grader = { kind: "tests", command, parser: "unittest", fail_to_pass: ["test_add (test_calc.T.test_add)"] };
  const each = task({ files: { ...files, "calc.py": "add = int.__add__\n" }, grader, solution });
  expect(await rewards(each, { solution })).toEqual({ solution: 1 });
});

test("a skipped class does not hide a passed test", async () => {
  const skipped = `class U(T):
    @classmethod
    def setUpClass(cls): raise unittest.SkipTest("no database")
`;
  const each = task({ files: { ...CALC, "test_calc.py": TESTS + skipped }, ...graded });
  const skip = write("calc.py", "import unittest\ndef add(a, b): raise unittest.SkipTest()");
  expect(await rewards(each, { FIX, skip })).toEqual({ FIX: 1, skip: 0 });
});

test("a Go module is the agent's in a folder that the grader enters", () => {
  const { named } = runnerFiles("cd app && go test ./...", {}, taskSchema.parse(task({})));
  expect(named).toContain("/workspace/app/go.mod");
});

test("one failure of the sandbox that lends a home file costs nothing", async () => {
  const real = await localProvider();
  let starts = 0;
  const start = (...args) => (++starts === 2 ? Promise.reject(new Error("no room")) : real.start(...args));
  const each = task({ setup: "head -c 2M /dev/zero >~/big", ...gradedBy("head -c 2M /dev/zero | cmp - ~/big") });
  expect(await rewards(each, { wrote: "echo >>~/big" }, { provider: { start } })).toEqual({ wrote: 1 });
});

test("a settings file that is all brackets is read", () => {
  const brackets = "[".repeat(2 ** 20);
  expect(withEarlierSettings("tox.ini", "", brackets) === brackets).toBe(true);
});
