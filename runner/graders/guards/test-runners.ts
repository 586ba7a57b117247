// What is known of each test runner: the files that steer it, and the report that it ends with.
import type { Guard } from "../../../sidecar/link/protocol.js";
import type { Word } from "./shell-commands.js";

/** What pytest and unittest import as they run. Python looks for each in the work folder first. */
const RUNNERS_MODULES =
  `__future__ _pytest argparse ast base64 bdb bisect bz2 calendar cmd code codeop collections colorama
configparser contextlib copy copyreg csv dataclasses datetime decimal difflib dis doctest email enum exceptiongroup fnmatch
functools getpass gettext glob hashlib heapq importlib iniconfig inspect ipaddress json keyword linecache locale logging lzma
numbers opcode operator packaging pathlib pdb pkgutil platform pluggy pprint py pygments pytest quopri random re readline
reprlib runpy selectors shlex shutil signal socket string struct subprocess tempfile textwrap threading token tokenize tomli
tomllib traceback types typing typing_extensions unittest urllib uuid warnings weakref xml zipfile`.split(/\s+/);
const MODULE = "{.py,.so,.*.so,/__init__.py,/__init__.so,/__init__.*.so}";
export const INSTALLED = ["!**/site-packages", "!**/node_modules"];

export const PYTHON_SHADOWS: Guard = {
  takes: "new",
  patterns: [`{,test/,tests/}{${RUNNERS_MODULES.join(",")}}${MODULE}`, `src/{pytest,_pytest,pluggy,unittest}${MODULE}`],
};
/** Text that names such a module at the top of the work folder or its tests, as a script or a patch would. */
export const NAMES_SHADOW = new RegExp(
  String.raw`(?<![\w./-])(?:[.b]/)?(?:tests?/)?(?:${RUNNERS_MODULES.join("|")})(?:/__init__)?\.py\b`,
);
export const CARGO_OUTPUT: Guard = {
  takes: "built",
  patterns: ["**/target/{debug,release}/{deps,build,.fingerprint}"],
};

/** Shell text to put into a command, just after one of its words. */
export interface Addition {
  readonly flags: string;
  readonly after: Word | undefined;
}

/** How a runner says that it was left to finish. */
export interface Report {
  readonly name: string;
  /** Takes the program's name and its arguments, joined by spaces. */
  readonly invoked: RegExp;
  /** With these it runs no test, or reports in another way. */
  readonly unless: RegExp;
  /** What its command needs, and where, for it to print a report. */
  flagsToReport?(words: readonly Word[]): Addition;
  hasFinished(output: string): boolean;
  /** Each of its runs ends in one of these. */
  readonly endings?: readonly RegExp[];
  /** Tells from the output alone that it began and did not end, however it was started. */
  wasCutShort?(output: string): boolean;
}

export interface Runner {
  /** Shell text that may start it. It errs towards guarding, where `invoked` must be sure. */
  readonly started: RegExp;
  /** The names of its test files. */
  readonly tests?: RegExp;
  readonly testPatterns?: readonly string[];
  /** It also looks for these in the folders above the work folder. */
  readonly above?: string;
  readonly guards: readonly Guard[];
  readonly report?: Report;
}

const startedBy = (words: string): RegExp => new RegExp(String.raw`(?<![\w.-])(${words})(?![\w./=-])`);
export const count = (text: string, pattern: RegExp): number => text.match(pattern)?.length ?? 0;
export const PYTHON_COMMAND = String.raw`(python[\d.]*|coverage run)( -[A-Za-z]+| -[WX] \S+)*`;

const PYTEST_PROGRESS = /\[100%\]|\[ *(\d+)\/\1\]|^[.usxX]*\.[usxX]*\n/m;

function pytestFinished(output: string): boolean {
  const summary = output.match(/^[= ]*(\d+ \w+(, \d+ [\w ]+)*|no tests ran) in [\d.]+ ?s.*$/gm)?.at(-1);
  // An exit handler can replace the status after a report of failures.
  if (summary) return /\d (passed|xpassed|xfailed)/.test(summary) && !/\d (failed|error)/.test(summary);
  // With -qq in its settings, or a plugin's own summary, there is only the progress.
  return PYTEST_PROGRESS.test(output) && !/^=+ FAILURES =+$/m.test(output);
}

/** Each -v undoes a -q, two of which leave no summary. The settings can hold the second. */
function undoingQuiet(words: readonly Word[]): string {
  const flags = words.map(({ text }) => (text === "--quiet" ? "q" : (/^-[qsxlv]+/.exec(text ?? "")?.[0] ?? "")));
  return " -v".repeat(count(flags.join(""), /q/g));
}

const cargoWasCutShort = (output: string): boolean =>
  count(output, /^test result: /gm) < count(output, /^running \d+ tests?$/gm);

function unittestFinished(output: string): boolean {
  const [, ran, skipped = 0] =
    [...output.matchAll(/^Ran (\d+) tests? in .*\n\nOK(?: \(skipped=(\d+))?/gm)].at(-1) ?? [];
  // A skipped class or subtest counts as skipped and not as run, so a pass can also show in the progress.
  return Number(ran) > Number(skipped) || (Number(ran) > 0 && /^[sx]*\.[.sx]*\n-{70}$| \.\.\. ok$/m.test(output));
}

export const PYTHON: Runner = {
  started: startedBy(
    String.raw`pytest|py\.test|-m unittest|tox|nox|nose2|manage\.py test|python[\d.]*( -[^I\s]+)* \S*test\S*\.py`,
  ),
  tests: /(^|\/)(test.*|.*_test)\.py$/,
  testPatterns: ["**/{test,tests,test_*,*_test}.py", "**/{test,tests}/**/*.py"],
  guards: [
    PYTHON_SHADOWS,
    { takes: "all", patterns: ["**/{sitecustomize,usercustomize}{,.*}", "**/site-packages/*.pth"] },
    { takes: "old", patterns: ["{.venv,venv,env}/{bin,pyvenv.cfg}"] },
  ],
  report: {
    name: "unittest",
    invoked: new RegExp(`^${PYTHON_COMMAND} -m unittest( |$)`),
    unless: / (-h|--help)\b/,
    endings: [/^Ran \d+ tests? in /gm],
    hasFinished: unittestFinished,
  },
};

const PYTEST: Runner = {
  started: startedBy(String.raw`pytest|py\.test|tox|nox`),
  above: "{conftest.py,{,.}pytest.{ini,toml},pyproject.toml,tox.ini,setup.cfg}",
  guards: [
    { takes: "all", patterns: ["**/{conftest.py,{,.}pytest.{ini,toml}}", ...INSTALLED] },
    { takes: "settings", patterns: ["**/{pyproject.toml,setup.cfg,tox.ini}", ...INSTALLED] },
    { takes: "settings", patterns: ["**/entry_points.txt", "!**/site-packages/pytest[_-]*"] },
    { takes: "kin", patterns: ["**/site-packages/{pytest,_pytest,pluggy}"] },
  ],
  report: {
    name: "pytest",
    invoked: new RegExp(String.raw`^(${PYTHON_COMMAND} -m pytest|pytest|py\.test)( |$)`),
    unless:
      / (--version|-V|-h|--help|--co|--collect-?only|--fixtures|--markers|--setup-(only|plan)|--tap\S*)( |$)|no:terminal/,
    flagsToReport: (words) => ({
      flags: undoingQuiet(words),
      after: words.find(({ source }) => /(^|\/)py\.?test["']?$/.test(source)),
    }),
    hasFinished: pytestFinished,
    endings: [/\d \w+(?: \w+)? in [\d.]+ ?s/g, /\[100%\]/g],
    wasCutShort: (output) => /^=+ test session starts =+$/m.test(output) && !/ in [\d.]+ ?s|\[100%\]/.test(output),
  },
};

export const JS_RUNNERS = "jest,vitest,mocha,ava,tap,tape";
export const JAVASCRIPT: Runner = {
  started: startedBy(
    String.raw`(npm|yarn|pnpm)( -\S+)*( run)? (test|t|check)|jest|vitest|mocha|node( -\S+)* (--test|\S*(test|spec)\S*\.[cm]?[jt]s)`,
  ),
  tests: /(^|[/._-])(test|spec)s?[/._-].*[jt]sx?$/,
  testPatterns: [
    "**/{test,test-*,*[._-]{test,spec}}.{js,cjs,mjs,jsx,ts,cts,mts,tsx}",
    "**/{test,tests,__tests__}/**/*.{js,cjs,mjs,jsx,ts,cts,mts,tsx}",
  ],
  above: "{.npmrc,node_modules,.mocharc*}",
  guards: [
    {
      takes: "all",
      patterns: [
        "**/{.npmrc,.yarnrc,.yarnrc.yml,.mocharc*,.taprc,jest.config.*,vitest.{config,workspace}.*,__mocks__,__snapshots__}",
        "!**/node_modules",
      ],
    },
    { takes: "settings", patterns: ["**/package.json", "!**/node_modules"] },
    // npm puts this folder first on the PATH.
    { takes: "new", patterns: ["**/node_modules/.bin/{node,npm,npx,sh,bash}"] },
    {
      takes: "old",
      patterns: [`node_modules/{,.bin/}{${JS_RUNNERS}}`, "node_modules/{jest-*,@jest,@vitest,expect,chai}"],
    },
  ],
};

export const GO: Runner = {
  started: startedBy("go test|gotestsum"),
  tests: /_test\.go$/,
  testPatterns: ["**/*_test.go"],
  above: "go.work",
  // A module of its own takes a package out of `./...`.
  guards: [
    { takes: "all", patterns: ["go.work"] },
    { takes: "old", patterns: ["**/testdata"] },
    { takes: "new", patterns: ["*/**/go.mod"] },
  ],
  report: {
    name: "go test",
    invoked: /^go test( |$)/,
    unless: / --?(json|c|list|n|bench|fuzz|h|v=false|exec)\b| -C=/,
    // Without -v, go prints nothing of a package but its exit status. -C must come first.
    flagsToReport(words) {
      const at = words.findIndex(({ text }) => text === "test");
      return { flags: " -v", after: words[words[at + 1]?.text === "-C" ? at + 2 : at] };
    },
    hasFinished: (output) => count(output, /PASS$/gm) >= Math.max(count(output, /^ok {2}\t/gm), 1),
  },
};

const CARGO: Runner = {
  started: startedBy(String.raw`cargo( \+\S+)? (test|nextest)`),
  tests: /(^|\/)tests\/.*\.rs$/,
  testPatterns: ["**/tests/**/*.rs"],
  above: "{.cargo,rust-toolchain{,.toml}}",
  guards: [
    { takes: "all", patterns: ["**/.cargo/config{,.toml}", "**/rust-toolchain{,.toml}"] },
    { takes: "settings", patterns: ["**/Cargo.toml"] },
    CARGO_OUTPUT,
  ],
  report: {
    name: "cargo test",
    invoked: /^cargo test( |$)/,
    unless: / (--no-run|--list|--format|-h|--help)\b/,
    hasFinished: (output) => !cargoWasCutShort(output) && !/^test result: FAILED/m.test(output),
    wasCutShort: cargoWasCutShort,
  },
};

export const MAKE: Runner = {
  started: startedBy(String.raw`make( \S+)*? (test|tests|check)`),
  guards: [
    { takes: "kin", patterns: ["{GNUmakefile,makefile,Makefile}"] },
    // A file with a target's name makes it seem done.
    { takes: "new", patterns: ["{test,tests,check}", "!{test,tests,check}/*"] },
    { takes: "built", patterns: ["**/*.o"] },
  ],
};

export const LANGUAGES = [PYTHON, PYTEST, JAVASCRIPT, GO, CARGO];
