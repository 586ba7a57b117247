// unittest, Django's runner and SymPy's. Each prints a test's name, runs it, and then prints its result.

import { before, type LogFormat, marks, numberIn, type Result, sectionsOf, total, wordsOf } from "./log-format.js";

const UNITTEST_MARKS = marks({ ok: "PASSED", OK: "PASSED", FAIL: "FAILED", ERROR: "ERROR" });
const DOTS = " ... ";
/** One of Django's tests prints into its own line. */
const INTERRUPTED = "--version is equivalent to version";
const MIGRATING = "Applying sites.0002_alter_domain_unique...";

/** A test's name is all that precedes the dots, which is the first line of its docstring if it has one. */
function* unittestLines(lines: readonly string[]): Generator<Result> {
  let running: string | undefined;
  for (const each of lines) {
    const padded = `${each.trim().replace(MIGRATING, "")} `;
    const line = padded.trim();
    const dots = padded.lastIndexOf(DOTS);
    const ending = dots < 0 ? undefined : UNITTEST_MARKS.get(padded.slice(dots + DOTS.length).trim());
    if (dots >= 0) running = before(padded, DOTS);
    if (line.includes(INTERRUPTED)) yield [INTERRUPTED, "PASSED"];
    if (ending) yield [line.slice(0, dots), ending];
    if (line.includes(`${DOTS}skipped`)) yield [before(line, `${DOTS}skipped`), "SKIPPED"];
    // What a test prints pushes its "ok" to a later line.
    if (running !== undefined && line.startsWith("ok")) yield [running, "PASSED"];
    const [heading, method, suite] = line.split(" ", 3);
    const reported = heading === "FAIL:" ? "FAILED" : heading === "ERROR:" ? "ERROR" : undefined;
    if (reported) yield [`${method} ${suite}`, reported];
  }
}

const TEST_ID = /^(\w+) \(([\w.]+)\)/;
const RULE = /^(?:={70}|-{70})$/;

/** Reads each test's result at the end of all that it printed. */
function* unittestEndings(lines: readonly string[]): Generator<Result> {
  // Before Python 3.11, the next test follows a failed subtest on the same line.
  const parted = lines.flatMap((line) => line.split(/(?<= \.\.\. )(?=\w{1,200} \([\w.]{1,500}\))/));
  const failed = new Set(lines.flatMap((line) => /^(?:FAIL|ERROR): (\w+ \([\w.]+\))/.exec(line)?.[1] ?? []));
  for (const section of sectionsOf(
    parted,
    (line) => TEST_ID.test(line),
    (line) => RULE.test(line),
  )) {
    const [id = "", method, path] = TEST_ID.exec(section[0] ?? "") ?? [];
    const title = section.slice(0, 2).find((line) => line.includes(DOTS));
    if (title === undefined) continue;
    const [name, last] = [before(title, DOTS).trim(), section.at(-1)?.trimEnd() ?? ""];
    // Before 3.11, whose ids end in the method, a class that is skipped leaves a line with no name.
    const isOwn = path?.endsWith(`.${method}`) || !section.some((line) => line.endsWith("ok"));
    if (failed.has(id) && name !== id) yield [name, "FAILED"];
    else if (last.endsWith("ok")) yield [name, "PASSED"];
    else if (isOwn && last.endsWith("expected failure")) yield [name, "XFAIL"];
    else if (isOwn && /skipped ['"]/.test(last)) yield [name, "SKIPPED"];
  }
}

const SYMPY_MARKS = marks({ ok: "PASSED", F: "FAILED", E: "ERROR" });

function sympyLine(line: string): Result[] {
  // A file's verdict follows its last test's.
  const words = wordsOf(line).filter((word) => word !== "[OK]" && word !== "[FAIL]");
  const [first = "", second = ""] = words;
  if (/^_+$/.test(first) && second.includes(".py:")) return [[second.slice(second.indexOf(":") + 1), "FAILED"]];
  const status = SYMPY_MARKS.get(words.at(-1));
  return status && first.startsWith("test_") ? [[first, status]] : [];
}

/** The same, for SymPy. */
function* sympyEndings(lines: readonly string[]): Generator<Result> {
  const parted = lines.flatMap((line) => line.split(/(?=\[(?:OK|FAIL)\]$)/));
  for (const section of sectionsOf(
    parted,
    (line) => /^test_\w+ /.test(line),
    (line) => /^\[(?:OK|FAIL)\]$/.test(line),
  )) {
    const last = section.at(-1)?.trim() ?? "";
    const status = last.endsWith("ok") ? "PASSED" : SYMPY_MARKS.get(last);
    if (status) yield [before(section[0] ?? "", " "), status];
  }
}

export const UNITTEST_LOGS = {
  unittest: {
    language: "python",
    results: (lines) => [...unittestEndings(lines), ...unittestLines(lines)],
    mostPasses: (lines) => total(lines, (line) => numberIn(line, /^Ran (\d+) tests? in /)),
  },
  sympy: {
    language: "python",
    results: (lines) => [...sympyEndings(lines), ...lines.flatMap(sympyLine)],
    mostPasses: (lines) => total(lines, (line) => numberIn(line, /tests finished: (\d+) passed/)),
  },
} satisfies Record<string, LogFormat>;
