// Code under test can end its process with status 0. A test runner that was left to finish says so.

import { posix } from "node:path";
import { withoutColour } from "../../../common/escape.js";
import { OUTPUT_BYTES } from "../../../sidecar/link/protocol.js";
import { type TaskFiles, textOf } from "../../task/fields.js";
import { END_MARK, markingOf } from "./assertion-scripts.js";
import { invocationOf, readScript, type Word } from "./shell-commands.js";
import { type Addition, count, GO, LANGUAGES, PYTHON, PYTHON_COMMAND, type Report } from "./test-runners.js";

export interface Ending {
  /** The command to run, which makes the runner report. */
  readonly command: string;
  /** The grader's files to write, which make a script report. */
  readonly files: TaskFiles;
  /** Says why an exit status of 0 with this output is no pass. */
  problemIn(output: string): string | null;
}

const REPORTS = LANGUAGES.flatMap(({ report }) => report ?? []);
const WRAPPER = /^(uv|poetry|pipenv) run /;
const PYTHON_SCRIPT = new RegExp(String.raw`^${PYTHON_COMMAND} (?<path>\S+\.py)( -\w)*$`);
const ENDS_IN_MAIN = /^(if __name__ == ["']__main__["']:\s+)?unittest\.main\((verbosity=\d)?\)\s*$(?![\s\S])/m;

function runnerOf(words: readonly Word[], files: TaskFiles): Report | undefined {
  const [program = "", ...args] = words.map(({ text, source }) => text ?? source);
  const line = [posix.basename(program), ...args].join(" ").replace(WRAPPER, "");
  const script = files[posix.normalize(PYTHON_SCRIPT.exec(line)?.groups?.path ?? "")];
  if (script && ENDS_IN_MAIN.test(textOf(script))) return PYTHON.report;
  return REPORTS.find(({ invoked, unless }) => invoked.test(line) && !unless.test(line));
}

function withAdded(command: string, added: Addition | undefined): string {
  return added?.after ? command.slice(0, added.after.end) + added.flags + command.slice(added.after.end) : command;
}

/** Knows a runner only where the command ends in it, and its output reaches us whole. Files are by relative path. */
export function endingOf(command: string, taskFiles: TaskFiles, graderFiles: TaskFiles): Ending {
  const files = { ...taskFiles, ...graderFiles };
  const { statements, isWhole } = readScript(command);
  const last = (isWhole && statements.at(-1)) || [];
  const canLeaveEarly = statements
    .slice(0, -1)
    .flat()
    .some(({ words }) => /^(exec\b|exit$|exit 0)/.test(words.map(({ source }) => source).join(" ")));
  const isPlain = !canLeaveEarly && last.every(({ joint }) => joint === "" || joint === "&&");
  const programs = (isPlain ? last : []).flatMap((each) => (each.isRedirected ? [] : [invocationOf(each).program]));
  const started = programs.flatMap((words) => {
    const runner = runnerOf(words, files);
    return runner ? { runner, words } : [];
  });
  // After a `cd`, a path can name another file than the grader's.
  const marked = programs.map((words) => markingOf(words, /\b(cd|pushd)\b/.test(command) ? {} : graderFiles));
  const markings = marked.filter((marking) => marking !== undefined);
  // Another `go test`, which gets no -v, would print packages with no report.
  const isGoChecked = count(command, /\bgo test\b/g) === started.filter(({ runner }) => runner === GO.report).length;
  const checked = started.filter(({ runner }) => runner !== GO.report || isGoChecked);
  const additions = [
    ...checked.map(({ runner, words }) => runner.flagsToReport?.(words)),
    ...markings.map(({ added }) => added),
  ];
  return {
    // From the end, so that each word is still where it was read.
    command: additions.sort((a, b) => (b?.after?.end ?? 0) - (a?.after?.end ?? 0)).reduce(withAdded, command),
    files: Object.assign({}, graderFiles, ...markings.map((each) => each.files)),
    problemIn(output) {
      // Long output has lost its start, and so can have lost any mark but that of the last program.
      const marksNeeded = Buffer.byteLength(output) < OUTPUT_BYTES ? markings.length : Number(Boolean(marked.at(-1)));
      if (output.split(END_MARK).length - 1 < marksNeeded) return "its script ended before its last assertion";
      const text = withoutColour(output);
      // In `pytest a && pytest b`, the first report must not stand for both. Long output has lost its start.
      const lacksReport = (runner: Report): boolean => {
        const reports = Math.max(...(runner.endings ?? []).map((pattern) => count(text, pattern)));
        const runs = checked.filter((each) => each.runner === runner).length;
        return reports > 0 && reports < runs && Buffer.byteLength(output) < OUTPUT_BYTES;
      };
      const unfinished =
        checked.find(({ runner }) => !runner.hasFinished(text) || lacksReport(runner))?.runner ??
        REPORTS.find((runner) => isPlain && !/[|!]/.test(command) && runner.wasCutShort?.(text));
      return unfinished ? `${unfinished.name} did not report that its tests had passed` : null;
    },
  };
}
