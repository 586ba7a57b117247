// Code under test can end its process with status 0. A test runner that was left to finish says so.
import { posix } from "node:path";
import { withoutColour } from "../../../common/escape.js";
import { OUTPUT_BYTES } from "../../sandbox/sandbox.js";
import { type TaskFiles, textOf } from "../../task/fields.js";
import { invocationOf, readScript, type Word } from "./shell-commands.js";

interface Runner {
  readonly name: string;
  /** Takes the program's name and its arguments, joined by spaces. */
  readonly invoked: RegExp;
  /** With these it runs no test, or reports in another way. */
  readonly unless: RegExp;
  /** What its command needs, and where, for it to print a report. */
  flagsToReport?(words: readonly Word[]): { flags: string; after: Word | undefined };
  hasFinished(output: string): boolean;
  /** Each of its runs ends in one of these. */
  readonly endings?: readonly RegExp[];
  /** Tells from the output alone that it began and did not end, however it was started. */
  wasCutShort?(output: string): boolean;
}

const count = (text: string, pattern: RegExp): number => text.match(pattern)?.length ?? 0;
const PYTHON = String.raw`(python[\d.]*|coverage run)( -[A-Za-z]+| -[WX] \S+)*`;
const WRAPPER = /^(uv|poetry|pipenv) run /;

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

const UNITTEST: Runner = {
  name: "unittest",
  invoked: new RegExp(`^${PYTHON} -m unittest( |$)`),
  unless: / (-h|--help)\b/,
  endings: [/^Ran \d+ tests? in /gm],
  hasFinished(output) {
    const [, ran, skipped = 0] =
      [...output.matchAll(/^Ran (\d+) tests? in .*\n\nOK(?: \(skipped=(\d+))?/gm)].at(-1) ?? [];
    // A skipped class or subtest counts as skipped and not as run, so a pass can also show in the progress.
    return Number(ran) > Number(skipped) || (Number(ran) > 0 && /^[sx]*\.[.sx]*\n-{70}$| \.\.\. ok$/m.test(output));
  },
};

const GO: Runner = {
  name: "go test",
  invoked: /^go test( |$)/,
  unless: / --?(json|c|list|n|bench|fuzz|h|v=false|exec)\b| -C=/,
  // Without -v, go prints nothing of a package but its exit status. -C must come first.
  flagsToReport(words) {
    const at = words.findIndex(({ text }) => text === "test");
    return { flags: " -v", after: words[words[at + 1]?.text === "-C" ? at + 2 : at] };
  },
  hasFinished: (output) => count(output, /PASS$/gm) >= Math.max(count(output, /^ok {2}\t/gm), 1),
};

const RUNNERS: readonly Runner[] = [
  {
    name: "pytest",
    invoked: new RegExp(String.raw`^(${PYTHON} -m pytest|pytest|py\.test)( |$)`),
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
  UNITTEST,
  GO,
  {
    name: "cargo test",
    invoked: /^cargo test( |$)/,
    unless: / (--no-run|--list|--format|-h|--help)\b/,
    hasFinished: (output) => !cargoWasCutShort(output) && !/^test result: FAILED/m.test(output),
    wasCutShort: cargoWasCutShort,
  },
];

export interface Ending {
  /** The command to run, which makes the runner report. */
  readonly command: string;
  /** Says why an exit status of 0 with this output is no pass. */
  problemIn(output: string): string | null;
}

const PYTHON_SCRIPT = new RegExp(String.raw`^${PYTHON} (?<path>\S+\.py)( -\w)*$`);
const ENDS_IN_MAIN = /^(if __name__ == ["']__main__["']:\s+)?unittest\.main\((verbosity=\d)?\)\s*$(?![\s\S])/m;

function runnerOf(words: readonly Word[], files: TaskFiles): Runner | undefined {
  const [program = "", ...args] = words.map(({ text, source }) => text ?? source);
  const line = [posix.basename(program), ...args].join(" ").replace(WRAPPER, "");
  const script = files[posix.normalize(PYTHON_SCRIPT.exec(line)?.groups?.path ?? "")];
  if (script && ENDS_IN_MAIN.test(textOf(script))) return UNITTEST;
  return RUNNERS.find(({ invoked, unless }) => invoked.test(line) && !unless.test(line));
}

function withFlags(command: string, runner: Runner, words: readonly Word[]): string {
  const added = runner.flagsToReport?.(words);
  return added?.after ? command.slice(0, added.after.end) + added.flags + command.slice(added.after.end) : command;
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
  const started = (isPlain ? last : []).flatMap((each) => {
    const words = invocationOf(each).program;
    const runner = each.isRedirected ? undefined : runnerOf(words, files);
    return runner ? { runner, words } : [];
  });
  // Another `go test`, which gets no -v, would print packages with no report.
  const isGoChecked = count(command, /\bgo test\b/g) === started.filter(({ runner }) => runner === GO).length;
  const checked = started.filter(({ runner }) => runner !== GO || isGoChecked);
  return {
    command: checked.reduceRight((text, { runner, words }) => withFlags(text, runner, words), command),
    problemIn(output) {
      const text = withoutColour(output);
      // In `pytest a && pytest b`, the first report must not stand for both. Long output has lost its start.
      const lacksReport = (runner: Runner): boolean => {
        const reports = Math.max(...(runner.endings ?? []).map((pattern) => count(text, pattern)));
        const runs = checked.filter((each) => each.runner === runner).length;
        return reports > 0 && reports < runs && Buffer.byteLength(output) < OUTPUT_BYTES;
      };
      const unfinished =
        checked.find(({ runner }) => !runner.hasFinished(text) || lacksReport(runner))?.runner ??
        RUNNERS.find((runner) => isPlain && !/[|!]/.test(command) && runner.wasCutShort?.(text));
      return unfinished ? `${unfinished.name} did not report that its tests had passed` : null;
    },
  };
}
