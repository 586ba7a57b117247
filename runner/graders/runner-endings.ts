// Code under test can end its process with status 0. A test runner that was left to finish says so.
import { posix } from "node:path";
import { type TaskFiles, textOf } from "../tasks/fields.js";
import { invocationOf, readScript } from "./shell-commands.js";
import { withoutColour } from "./tests/log-format.js";

interface Runner {
  readonly name: string;
  /** Takes the program's name and its arguments, joined by spaces. */
  readonly invoked: RegExp;
  /** With these it runs no test, or reports in another way. */
  readonly unless: RegExp;
  hasFinished(output: string): boolean;
  /** Tells from the output alone that it began and did not end, however it was started. */
  wasCutShort?(output: string): boolean;
}

const count = (text: string, pattern: RegExp): number => text.match(pattern)?.length ?? 0;
const PYTHON = String.raw`(python[\d.]*|coverage run)( -[A-Za-z]+| -[WX] \S+)*`;
const WRAPPER = /^(uv|poetry|pipenv) run /;

function pytestFinished(output: string): boolean {
  const summary = output.match(/^[= ]*(\d+ \w+(, \d+ [\w ]+)*|no tests ran) in [\d.]+ ?s.*$/gm)?.at(-1);
  // With -qq, there is only the progress.
  return summary
    ? /\d (passed|xpassed|xfailed)/.test(summary)
    : /\[100%\]|\[ *(\d+)\/\1\]|^[.sxX]*\.[sxX]*\n/m.test(output);
}

const cargoWasCutShort = (output: string): boolean =>
  count(output, /^test result: /gm) < count(output, /^running \d+ tests?$/gm);

const UNITTEST: Runner = {
  name: "unittest",
  invoked: new RegExp(`^${PYTHON} -m unittest( |$)`),
  unless: / (-h|--help)\b/,
  hasFinished(output) {
    const [, ran, skipped = 0] =
      [...output.matchAll(/^Ran (\d+) tests? in .*\n\nOK(?: \(skipped=(\d+))?/gm)].at(-1) ?? [];
    return Number(ran) > Number(skipped);
  },
};

const GO: Runner = {
  name: "go test",
  invoked: /^go test( |$)/,
  unless: / --?(json|c|list|n|bench|fuzz|h|v=false|exec)\b/,
  hasFinished: (output) => count(output, /PASS$/gm) >= Math.max(count(output, /^ok {2}\t/gm), 1),
};

const RUNNERS: readonly Runner[] = [
  {
    name: "pytest",
    invoked: new RegExp(String.raw`^(${PYTHON} -m pytest|pytest|py\.test)( |$)`),
    unless:
      / (--version|-V|-h|--help|--co|--collect-?only|--fixtures|--markers|--setup-(only|plan)|--tap\S*)( |$)|no:terminal/,
    hasFinished: pytestFinished,
    wasCutShort: (output) => /^=+ test session starts =+$/m.test(output) && !/ in [\d.]+ ?s/.test(output),
  },
  UNITTEST,
  GO,
  {
    name: "cargo test",
    invoked: /^cargo test( |$)/,
    unless: / (--no-run|--list|--format|-h|--help)\b/,
    hasFinished: (output) => !cargoWasCutShort(output),
    wasCutShort: cargoWasCutShort,
  },
];

export interface Ending {
  /** The command to run, which makes the runner report. */
  readonly command: string;
  /** Says why an exit status of 0 with this output is no pass. */
  problemIn(output: string): string | null;
}

/** Knows a runner only where the command ends in it, and its output reaches us whole. `files` are by relative path. */
export function endingOf(command: string, files: TaskFiles): Ending {
  const { statements, isWhole } = readScript(command);
  const last = (isWhole && statements.at(-1)) || [];
  const canLeaveEarly = statements
    .slice(0, -1)
    .flat()
    .some(({ words }) => /^(exec\b|exit$|exit 0)/.test(words.map(({ source }) => source).join(" ")));
  const isPlain = !canLeaveEarly && last.every(({ joint }) => joint === "" || joint === "&&");
  const lines = (isPlain ? last : []).flatMap((each) => {
    const [program, ...args] = invocationOf(each).program.map(({ text, source }) => text ?? source);
    return program && !each.isRedirected ? [posix.basename(program), ...args].join(" ").replace(WRAPPER, "") : [];
  });
  const runsUnittest = (line: string): boolean => {
    const script =
      files[
        posix.normalize(line.match(new RegExp(String.raw`^${PYTHON} (?<path>\S+\.py)( -\w)*$`))?.groups?.path ?? "")
      ];
    return /^(if __name__ == ["']__main__["']:\s+)?unittest\.main\((verbosity=\d)?\)\s*$(?![\s\S])/m.test(
      script ? textOf(script) : "",
    );
  };
  const runners = RUNNERS.filter((runner) =>
    lines.some(
      (line) => (runner.invoked.test(line) && !runner.unless.test(line)) || (runner === UNITTEST && runsUnittest(line)),
    ),
  );
  // Without -v, go prints nothing of a package but its exit status.
  const isGoChecked = runners.includes(GO) && count(command, /\bgo test\b/g) === 1 && !/\bgo test -C/.test(command);
  const checked = runners.filter((runner) => runner !== GO || isGoChecked);
  return {
    command: isGoChecked ? command.replace(/\bgo test\b/, "go test -v") : command,
    problemIn(output) {
      const text = withoutColour(output);
      const unfinished =
        checked.find((runner) => !runner.hasFinished(text)) ??
        RUNNERS.find((runner) => isPlain && !/[|!]/.test(command) && runner.wasCutShort?.(text));
      return unfinished ? `${unfinished.name} did not report that its tests had passed` : null;
    },
  };
}
