// A Python script of plain assertions has no report, so it is given a last line that shows that it got there.

import { posix } from "node:path";
import type { TaskFiles } from "../../task/fields.js";
import type { Word } from "./shell-commands.js";
import type { Addition } from "./test-runners.js";

export const END_MARK = "rollcage: the assertions have ended\n";
/** Not by `print`, since a script can replace its streams. */
const LAST_LINE = `\n__import__("os").write(2, b${JSON.stringify(END_MARK)})\n`;

const PYTHON = /^python[\d.]*$/;
const PLAIN_FLAG = /^-[BEIsSu]+$/;
/** Such a script can end early, and well, by itself, or send the mark elsewhere. */
const LEAVES_BY_ITSELF = /\b(_?exit|quit|SystemExit|unittest|pytest|absl)\b|\.main\(|\bos\.(exec|kill|dup2|close)/;
const NOT_CODE = /"""[\s\S]*?"""|'''[\s\S]*?'''|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'|#.*|\\\r?\n/g;

/** A statement can span lines inside brackets. */
function statementsOf(code: string): string[] {
  let depth = 0;
  const joined = code.replace(/[([{}\])\n]/g, (mark) => {
    if (mark === "\n") return depth > 0 ? " " : mark;
    depth += "([{".includes(mark) ? 1 : -1;
    return mark;
  });
  return joined.split(/[\n;]/).map((each) => each.trim());
}

/** Whether an end before its last line leaves an assertion unchecked. */
function endsInAssertion(source: string): boolean {
  const code = source.replace(NOT_CODE, "");
  if (!/\bassert\b/.test(code) || LEAVES_BY_ITSELF.test(code)) return false;
  const last = statementsOf(code).findLast((each) => !/^($|print\()/.test(each)) ?? "";
  const called = /^(\w+)\(/.exec(last)?.[1];
  return /^assert\b/.test(last) || (called !== undefined && code.includes(`def ${called}(`));
}

export interface Marking {
  readonly added?: Addition;
  /** The grader's files that are to be written otherwise. */
  readonly files?: TaskFiles;
}

/** How to make this command print `END_MARK`, if it runs such a script, from `-c` or from the grader's `files`. */
export function markingOf([program, ...args]: readonly Word[], files: TaskFiles): Marking | undefined {
  if (!PYTHON.test(posix.basename(program?.text ?? ""))) return undefined;
  const [first, second] = args.filter(({ text }) => !PLAIN_FLAG.test(text ?? ""));
  if (first?.text === "-c")
    return second?.text && endsInAssertion(second.text)
      ? { added: { after: second, flags: `'${LAST_LINE}'` } }
      : undefined;
  const path = posix.normalize(first?.text ?? "");
  const script = files[path];
  return typeof script === "string" && endsInAssertion(script) ? { files: { [path]: script + LAST_LINE } } : undefined;
}
