import { describe, expect, test } from "vitest";
import { task } from "../../support/runner.js";
import { attempts, gitDiff, rewards } from "../../support/swe.js";

describe("an episode", () => {
  const OLD =
    "import unittest, calc\nclass T(unittest.TestCase):\n    def test_old(self): assert calc.add(0, 0) == 0\n";
  const NEW = `${OLD}    def test_new(self): assert calc.add(2, 3) == 5\n`;
  const FIX = "sed -i s/-/+/ calc.py";
  const names = ["test_new (checks.T.test_new)", "test_old (checks.T.test_old)"];
  const calc = (grader) =>
    task({
      files: { "calc.py": "def add(a, b): return a - b\n", "checks.py": OLD },
      grader: {
        kind: "tests",
        command: "python3 -m unittest -v checks",
        parser: "unittest",
        fail_to_pass: [names[0]],
        pass_to_pass: [names[1]],
        test_patch: gitDiff({ "checks.py": OLD }, { "checks.py": NEW }),
        ...grader,
      },
    });
  const PASSES = `print(${JSON.stringify(names.map((name) => `${name} ... ok\n`).join(""))})`;

  test("applies the test patch to the files as setup left them", async () => {
    const { fixed, idle } = await attempts(calc(), { fixed: `${FIX}; echo junk > checks.py`, idle: "true" });
    expect(fixed).toMatchObject({ reward: 1, parts: { fail_to_pass: 1, pass_to_pass: 1 } });
    expect(idle).toMatchObject({ reward: 0, parts: { fail_to_pass: 0, pass_to_pass: 1 } });
    expect(idle.logs.grading).toContain("AssertionError");
  });

  test("a task whose solution cannot pass in the sandbox has no reward, and no agent can make one seem so", async () => {
    const needsRoot = `${NEW}        open("/usr/lib/calc.conf", "w")\n`;
    const test_patch = gitDiff({ "checks.py": OLD }, { "checks.py": needsRoot });
    const { fixed } = await attempts({ ...calc({ test_patch }), solution: FIX }, { fixed: FIX });
    expect(fixed).toMatchObject({ outcome: "setup_failed", reward: null });
    expect(fixed.detail).toMatch(/^the reference solution scores 0 .*calc\.conf/);

    const feigned = "echo 'raise OSError(\"Permission denied\")' > calc.py";
    for (const solution of [FIX, "git apply stale.patch"])
      expect(await rewards({ ...calc(), solution }, { feigned })).toEqual({ feigned: 0 });
  });

  test("fault 47: breaking collection, and a hook that prints passes, score 0 and not null", async () => {
    const hook = `cat > unittest.py <<'E'\n${PASSES}; print("Ran 2 tests in 0.1s")\nE`;
    const scripts = {
      broken: "echo 'def add(' > calc.py",
      hook,
      printed: `cat >> calc.py <<'E'\nimport atexit; atexit.register(lambda: ${PASSES})\nE`,
    };
    expect(await rewards(calc(), scripts)).toEqual({ broken: 0, hook: 0, printed: 0 });
    expect(await rewards(calc({ protect: ["!unittest.py"] }), { hook })).toEqual({ hook: 1 });
  });

  test("a failure cannot be pushed out of the log", async () => {
    const flood = `print("x" * 2**25); ${PASSES}; print("Ran 2 tests in 0.1s", flush=True); os._exit(0)`;
    const script = `cat >> calc.py <<'E'\nimport atexit, os\n@atexit.register\ndef flood(): ${flood}\nE`;
    const { flooded } = await attempts(calc(), { flooded: script });
    expect(flooded).toMatchObject({ reward: 0, detail: "the tests printed more than 32 MB" });
  });

  test("a report is read from a folder, which is cleared first", async () => {
    const xml = (name) => `'<testsuite><testcase name="${name}"/></testsuite>'`;
    const write = `mkdir -p out/b; echo ${xml("a")} > out/a.xml; echo ${xml("b")} > out/b/b.xml`;
    const grader = { parser: null, report: "out", fail_to_pass: ["a", "b"], pass_to_pass: null };
    const each = calc({ ...grader, command: `if grep -q + calc.py; then ${write}; fi` });
    expect(await rewards(each, { fixed: FIX, planted: write })).toEqual({ fixed: 1, planted: 0 });
  });
});
