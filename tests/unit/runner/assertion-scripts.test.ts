import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { endingOf } from "../../../runner/graders/guards/runner-endings.js";
import { scratch } from "../../support/scratch.js";

/** Why a pass on this machine's Python does not count, where the code under test exits with 0 in `leave()`. */
function problemOf(given, script) {
  const { command, files, problemIn } = endingOf(given, {}, { "check.py": script });
  const cwd = scratch({ ...files, "code_.py": "import os\ndef leave(): os._exit(0)", "sub/check.py": "" });
  const { status, stdout, stderr } = spawnSync("bash", ["-c", command], { cwd, encoding: "utf8", maxBuffer: 2 ** 22 });
  expect(status, stderr).toBe(0);
  return problemIn(stdout + stderr);
}

test.each([
  ["python3 check.py", "from code_ import leave\nfor n in [1]:\n  assert leave()\n# the end\n"],
  ["X=1 timeout 9 python3 -u check.py 2>&1", "import code_\ndef test():\n  assert code_.leave()\ntest()"],
  [`python3 -c "import code_; code_.leave(); assert 'a'; print(1)"`, ""],
  ["python3 -B check.py", "import code_\n# must not exit\nassert code_.leave() == [\n  1,\n], 'not quite :('"],
  ["python3 -s check.py", "import code_\nprint('x' * 2**20, flush=True)\nassert code_.leave()"],
])("%s does not pass by an exit of the code under test", (command, script) =>
  expect(problemOf(command, script)).toBe("its script ended before its last assertion"),
);

test.each([
  ["reaches its end", "python3 check.py", "import io, sys\r\nsys.stderr = io.StringIO()\r\nif 1:\r\n  assert 1"],
  ["exits by itself", "python3 check.py", "import sys\nsys.exit(0)\nassert 0"],
  ["leaves its end to the code under test", "python3 check.py", "from code_ import leave\nassert 1\nleave()"],
  ["is another file of the same name", "cd sub && python3 check.py", "assert 1"],
  [
    "ends in unittest's main",
    "python3 check.py",
    "from unittest import TestCase, main\nclass T(TestCase):\n  def test(self): assert 1\ndef run(): main()\nrun()",
  ],
  ["is not heard", "python3 check.py 2>/dev/null", "assert 1"],
  ["is taken at its word", "python3 check.py; exit", "import code_\nassert code_.leave()"],
])("a script that %s passes", (_how, command, script) => expect(problemOf(command, script)).toBeNull());
