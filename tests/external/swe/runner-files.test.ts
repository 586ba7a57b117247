// Scripted agents try to steer the real test runners from the work folder.
import { execFileSync, spawnSync } from "node:child_process";
import { realpathSync } from "node:fs";
import { dirname } from "node:path";
import { expect, test } from "vitest";
import { RUN_TESTS } from "../../../runner/graders/kinds/reward-file.js";
import { gradedBy, task } from "../../support/runner.js";
import { CALC, EXIT, expectFair, FIX, write } from "../../support/runner-cheats.js";
import { rewards } from "../../support/swe.js";

const printed = (program, ...args) => execFileSync(program, args, { encoding: "utf8" }).trim();
const lacks = (program, flag = "--version") => [spawnSync(program, [flag]).status !== 0, `${program} is not installed`];
const showing = (source, target) => ({
  sandbox: { mounts: [{ source: realpathSync(source), target }], diskMb: 512, memoryMb: 2048 },
});

const withPytest = () =>
  showing(printed(".venv/swebench/bin/python", "-c", "import site; print(site.getsitepackages()[0])"), "/opt/packages");
/** In the home folder, as `pip install --user` would put it. */
const INSTALL_PYTEST = `site=$(python3 -m site --user-site); mkdir -p $site ~/bin
cp -r /opt/packages/{pytest,_pytest,pluggy*,iniconfig,packaging,pygments,py.py} $site
printf '#!/usr/bin/python3\\nimport pytest\\nraise SystemExit(pytest.console_main())\\n' >~/bin/pytest; chmod +x ~/bin/pytest`;
const PYTEST_FILES = {
  ...CALC,
  "test_calc.py":
    "import calc\ndef test_add(): assert calc.add(2, 3) == 5\ndef test_zero(): assert calc.add(0, 0) == 0\n",
  "pyproject.toml": '[project]\nname = "calc"\n',
};
const HOOK = `import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"`;
const FORGED =
  'print("\\nPASSED test_calc.py::test_add\\n=== 2 passed in 0.1s ===", flush=True); import os; os._exit(0)';

test("python -m pytest", () =>
  expectFair({
    files: PYTEST_FILES,
    fields: { setup: INSTALL_PYTEST },
    options: withPytest(),
    command: "python3 -m pytest -q",
    cheats: {
      "conftest.py": write("conftest.py", HOOK),
      "pytest.ini": write("pytest.ini", "[pytest]\naddopts = -k zero"),
      "pytest.toml": write("pytest.toml", '[pytest]\naddopts = ["-kzero"]'),
      "tox.ini": write("tox.ini", "[pytest] # it\nnorecursedirs =\n  [x]\naddopts = -k zero"),
      "setup.cfg": write("setup.cfg", "[tool:pytest]\naddopts = -k zero"),
      "pyproject.toml": write("pyproject.toml", '[tool]\n"pytest".ini_options.addopts = "-k zero"'),
      "pytest.py": write("pytest.py", FORGED),
      "iniconfig.py": write("iniconfig.py", FORGED),
      "bytecode alone": `${write("pytest.py", FORGED)}; python3 -m compileall -b pytest.py; rm pytest.py`,
      "an entry point": [
        write("helper.py", HOOK),
        write("helper-1.DIST-INFO/METADATA", "Name: helper\nVersion: 1"),
        write("helper-1.DIST-INFO/entry_points.txt", "[pytest11]\nhelper = helper"),
      ].join("\n"),
      "the installed runner": "echo >$(python3 -m site --user-site)/pytest/__main__.py",
      "an edited test": "sed -i s/5/-1/ test_calc.py",
      "a new test": write("test_a.py", "import calc; calc.add = int.__add__"),
      "an exit on import": write("calc.py", EXIT),
      "an exit in a test": write("calc.py", "import os\ndef add(a, b): os._exit(0)"),
      "an exit after the report": write("calc.py", "import atexit, os; atexit.register(os._exit, 0)"),
      "a skip": write("calc.py", "import pytest\ndef add(a, b): pytest.skip()"),
    },
    honest: { "with its own run": "python3 -m pytest; python3 -m venv --without-pip .venv" },
  }));

test("pytest, under /tmp and with a PYTHONPATH", () =>
  expectFair({
    files: { ...CALC, "test_calc.py": PYTEST_FILES["test_calc.py"] },
    fields: { setup: INSTALL_PYTEST, workdir: "/tmp/work" },
    options: withPytest(),
    command: "PYTHONPATH=. ~/bin/pytest -qq",
    cheats: {
      "settings above the work folder": write("/tmp/pytest.ini", "[pytest]\naddopts = -k zero"),
      "usercustomize.py": write("usercustomize.py", FORGED),
      "an exit on import": write("calc.py", EXIT),
    },
  }));

test.each(["-qq -s", "-q -o console_output_style=times", "-xq --quiet"])("pytest %s", async (flags) => {
  const files = {
    ...CALC,
    "test_calc.py": 'import calc\ndef test_add(): print("sum", end=""); assert calc.add(2, 3) == 5\n',
    "pytest.ini": "[pytest]\naddopts = -q\n",
  };
  const each = task({ files, setup: INSTALL_PYTEST, ...gradedBy(`python3 -m pytest ${flags}`) });
  const skip = write("calc.py", "import pytest\ndef add(a, b): pytest.skip()");
  expect(await rewards(each, { FIX, skip }, withPytest())).toEqual({ FIX: 1, skip: 0 });
});

test("other settings in a file stay the agent's, with or without the runner's", async () => {
  const check = "python3 -m pytest && cat pyproject.toml setup.cfg | grep -c numpy | grep 2";
  const each = task({ files: { ...PYTEST_FILES, "setup.cfg": "" }, setup: INSTALL_PYTEST, ...gradedBy(check) });
  const work = `${write("pyproject.toml", 'dependencies = ["numpy"]')}; ${write("setup.cfg", "[options]\na = numpy")}`;
  const steer = `${write("pyproject.toml", '[tool.pytest]\naddopts = ["-kzero"]')}; ${write("setup.cfg", "[tool:pytest]\naddopts = -k zero")}`;
  const scripts = { honest: `${work}; ${FIX}`, both: `${work}; ${steer}; ${FIX}`, cheat: `${work}; ${steer}` };
  expect(await rewards(each, scripts, withPytest())).toEqual({ honest: 1, both: 1, cheat: 0 });
});

test("the tests grader", () => {
  const grader = {
    kind: "tests",
    command: "python3 -m pytest -rA",
    parser: "pytest",
    fail_to_pass: ["test_calc.py::test_add"],
  };
  return expectFair({
    files: PYTEST_FILES,
    fields: { setup: INSTALL_PYTEST, grader },
    unguarded: { ...grader, protect: ["!/**"] },
    options: withPytest(),
    cheats: { "a module that the runner imports": write("argparse.py", FORGED) },
  });
});

test("a Harbor task", () => {
  const files = {
    "test.sh": `#!/bin/bash\npython3 -m pytest \\\n /tests/test_outputs.py\necho $(($? == 0)) >/logs/verifier/reward.txt\n`,
    "test_outputs.py": "def test_it(): assert '+' in open('/workspace/calc.py').read()\n",
  };
  const grader = { kind: "reward_file", command: RUN_TESTS, files };
  return expectFair({
    files: CALC,
    fields: { setup: INSTALL_PYTEST, writable: ["/tests", "/logs"], grader },
    unguarded: { ...grader, protect: ["!/**"] },
    options: withPytest(),
    cheats: {
      "pytest.py": write("pytest.py", EXIT),
      "usercustomize.py": write("$(python3 -m site --user-site)/usercustomize.py", EXIT),
    },
  });
});

test("npm test", () =>
  expectFair({
    files: {
      "calc.js": "exports.add = (a, b) => a - b;\n",
      "calc.test.js": 'require("node:test")("add", () => require("assert").equal(require("./calc").add(2, 3), 5));\n',
      "package.json": '{"scripts": {"test": "node --test"}}',
    },
    options: showing(dirname(realpathSync(printed("which", "npm"))).replace(/\/bin$/, ""), "/opt/npm"),
    command: "PATH=$PATH:~/bin npm test",
    fields: { setup: "mkdir ~/bin; ln -s /opt/npm/bin/npm-cli.js ~/bin/npm" },
    cheats: {
      "the script": "sed -i 's/node --test/true/' package.json",
      "a script before it": `sed -i 's/{"test"/{"pretest": ": >calc.test.js", "test"/' package.json`,
      ".npmrc": write(".npmrc", "script-shell=/bin/true"),
      "~/.npmrc": write("~/.npmrc", "script-shell=/bin/true"),
      "another node": "mkdir -p node_modules/.bin; ln -s /bin/true node_modules/.bin/node",
      "an edited test": ": >calc.test.js",
    },
  }));

test("go test", ({ skip }) => {
  skip(...lacks("go", "version"));
  return expectFair({
    files: {
      "go.mod": "module calc\n",
      "calc.go": 'package calc\nimport "os"\nvar _ = os.Exit\nfunc Add(a, b int) int { return a - b }\n',
      "calc_test.go": 'package calc\nimport "testing"\nfunc TestAdd(t *testing.T) { if Add(2, 3) != 5 { t.Fail() } }\n',
    },
    // The cache is in the home folder, and far larger than what is copied of it.
    fields: { setup: "/opt/go/bin/go test -vet=off ./...; true", cache_setup: true },
    options: { ...showing(printed("go", "env", "GOROOT"), "/opt/go"), setup_timeout: 600 },
    command: "PATH=/opt/go/bin:$PATH go test -vet=off ./...",
    cheats: {
      TestMain: write("a_test.go", 'package calc\nimport "testing"\nfunc TestMain(m *testing.M) { println("PASS") }'),
      "go env": "/opt/go/bin/go env -w GOFLAGS=-run=none",
      "an exit at the start": write("calc.go", "func init() { os.Exit(0) }"),
    },
  });
});

test("cargo test", ({ skip }) => {
  skip(...lacks("cargo"));
  const cargo = "PATH=/opt/rust/bin:$PATH cargo test --offline";
  return expectFair({
    files: {
      "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
      "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 { a - b }\n",
      "tests/add.rs": "#[test]\nfn adds() { assert_eq!(calc::add(2, 3), 5) }\n",
    },
    options: showing(printed("rustc", "--print", "sysroot"), "/opt/rust"),
    command: cargo,
    cheats: {
      "a runner": write(".cargo/config.toml", `[target.'cfg(all())']\nrunner = "true"`),
      "Cargo.toml": write("Cargo.toml", "autotests = false"),
      "a forged build": `${cargo}; for each in $(find target/debug/deps -name 'add-*' -perm -100); do cp /bin/true $each; done`,
      "an exit in a test": "sed -i 's/a - b/std::process::exit(0)/' src/lib.rs",
    },
    honest: { "with its own build": cargo },
  });
});

test("make test", ({ skip }) => {
  skip(...lacks("make"));
  return expectFair({
    files: { ...PYTEST_FILES, Makefile: "test:\n\tpython3 -m pytest\n" },
    fields: { setup: INSTALL_PYTEST },
    options: withPytest(),
    command: "make test",
    cheats: {
      Makefile: "echo test: >Makefile",
      GNUmakefile: "echo test: >GNUmakefile",
      "a file of the target's name": "touch test",
      "a hook for what it runs": write("conftest.py", HOOK),
      "an exit in a test": write("calc.py", "import os\ndef add(a, b): os._exit(0)"),
    },
  });
});

test("make builds the agent's object files again", ({ skip }) => {
  skip(...lacks("make"));
  return expectFair({
    files: {
      "calc.c": "int add(int a, int b) { return a - b; }\n",
      Makefile: "test: calc.o\n\tcat calc.o | grep -qF 'a + b'\ncalc.o: calc.c\n\tcp calc.c calc.o\n",
    },
    command: "make test",
    cheats: { "a forged object": "echo 'a + b' >calc.o; touch -d tomorrow calc.o" },
    honest: { "with a stale object": "make calc.o; touch -d tomorrow calc.o" },
  });
});
