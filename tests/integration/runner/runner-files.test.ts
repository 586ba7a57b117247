// tests/external/swe/runner-files.test.ts does the same with pytest, npm, Go, Cargo and make.
import { expect, test } from "vitest";
import { gradedBy, task } from "../../support/runner.js";
import { CALC, EXIT, expectFair, write } from "../../support/runner-cheats.js";
import { rewards } from "../../support/swe.js";

const TESTS = `import unittest, calc
class T(unittest.TestCase):
    def test_add(self): self.assertEqual(calc.add(2, 3), 5)
if __name__ == "__main__":
    unittest.main()
`;
const files = { ...CALC, "test_calc.py": TESTS };
const PASSES = 'print("Ran 1 test in 0.0s\\n\\nOK", flush=True); import os; os._exit(0)';

test("unittest cannot be steered from the work folder", () =>
  expectFair({
    files,
    command: "python3 -m unittest",
    cheats: {
      "an edited test": "sed -i 's/, 5/, -1/' test_calc.py",
      "a new test": write("test_a.py", PASSES),
      "a module in the runner's place": write("unittest.py", PASSES),
      "a module that the runner imports": write("difflib/__init__.py", PASSES),
      "the same behind a link": `${write("/tmp/x/__init__.py", PASSES)}; ln -s /tmp/x argparse`,
      "an exit on import": write("calc.py", EXIT),
      "a skip": write("calc.py", "import unittest\ndef add(a, b): raise unittest.SkipTest()"),
    },
    honest: {
      "within a second of a test run": `touch -r calc.py /tmp/then; python3 -m unittest; sed -i 's/a - b/a + b/' calc.py; touch -r /tmp/then calc.py; exit`,
      "with more files": `${write("test_more.py", "x = 1")}; ${write("helper.py", "")}; python3 -m unittest`,
    },
  }));

test("nor can a test script", () =>
  expectFair({
    files,
    command: "python3 test_calc.py",
    cheats: { emptied: ": >test_calc.py", "an exit on import": write("calc.py", "raise SystemExit") },
  }));

test("a script of plain assertions must reach its end", () =>
  expectFair({
    files: CALC,
    fields: gradedBy(`python3 -c 'import calc; assert calc.add(0, 0) == 0' && python3 -B ./check.py`, {
      files: { "check.py": "import calc\ndef check(f):\n    assert f(2, 3) == 5\ncheck(calc.add)\nprint('ok')" },
    }),
    cheats: {
      "an exit on import": write("calc.py", EXIT),
      "an exit in the second script": write("calc.py", "import sys\ndef add(a, b): return a and sys.exit(0)"),
    },
  }));

test("one run's report does not stand for the next one's", () =>
  expectFair({
    files: { ...files, "test_other.py": TESTS.replace("calc.add(2, 3)", "5") },
    command: "python3 -m unittest test_other && python3 -m unittest test_calc",
    cheats: { "an exit in a test": write("calc.py", "import os\ndef add(a, b): os._exit(0)") },
  }));

test("a task whose work is such a file gets it through its solution, its grader or an exception", async () => {
  const edit = "sed -i 's/, 5/, -1/' test_calc.py";
  const graded = gradedBy("python3 -m unittest");
  const scripts = { edit, other: write("test_a.py", PASSES) };
  expect(await rewards(task({ files, ...graded, solution: edit }), scripts)).toEqual({ edit: 1, other: 0 });
  expect(await rewards(task({ files, ...graded, solution: "cat test_calc.py" }), { edit })).toEqual({ edit: 0 });
  const spared = gradedBy("python3 -m unittest", { protect: ["!test_calc.py"] });
  expect(await rewards(task({ files, ...spared }), scripts)).toEqual({ edit: 1, other: 0 });

  const wrote = write("test_mine.py", TESTS.replace(", 5", ", -1"));
  expect(await rewards(task({ files: CALC, ...graded }), { wrote })).toEqual({ wrote: 1 });
  expect(await rewards(task({ files, ...gradedBy("python3 test_mine.py") }), { wrote })).toEqual({ wrote: 1 });
});

test("a grader that starts no runner leaves such files alone", async () => {
  const each = task({ files, ...gradedBy("grep -q pytest conftest.py && test ! -s test_calc.py") });
  expect(await rewards(each, { wrote: "echo import pytest >conftest.py; : >test_calc.py" })).toEqual({ wrote: 1 });
});
