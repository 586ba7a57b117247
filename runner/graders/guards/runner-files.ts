// The files through which an agent could steer the test runners that a grader's command starts. Unlike the `tests`
// grader's tasks, such a task can ask for anything, so each guard takes as little as it can.

import { posix } from "node:path";
import type { Guard } from "../../../sidecar/link/protocol.js";
import { literalPattern, parentsOf, type TaskFiles, textOf } from "../../task/fields.js";
import type { Task } from "../../task/task.js";
import {
  INSTALLED,
  JAVASCRIPT,
  JS_RUNNERS,
  LANGUAGES,
  MAKE,
  PYTHON,
  PYTHON_SHADOWS,
  type Runner,
} from "./test-runners.js";

/** A program called just `check` or `verify` can be the work itself. */
const TEST_SCRIPT =
  /(?:^|[\s"'])(?:(?:(?:ba)?sh|python[\d.]*|node|ruby|perl) +(?:-[a-z]+ +)*|(?=\.\/))((?:[\w.-]+\/)*(?:(?:run[_-]?)?(?:tests?(?:\.\w+)?|(?:check|verify|grade)\.\w+)|test_[\w-]+\.\w+|[\w-]+_test\.\w+))(?![\w./-])/g;
/** These look at a file, and start nothing. */
const INSPECTS =
  /^\s*(if +)?(! +)?(#|grep|echo|printf|test|\[|cat|diff|cmp|which|command -v|(\S+ -m |uv )?pip3? install|apt)(?!\S)/;
/** The agent's tests are what is graded. */
const JUDGES_TESTS = /fail.under|mutmut|stryker|cargo mutants/;
/** pytest then loads no settings from the work folder. */
const OUTSIDE_TESTS = /pytest\b.* ["']?\/tests\//;
const PATH_LIKE = /[\w.@+/-]+/g;
const MAX_SCANNED_CHARS = 2 ** 18;

/** Not `readScript`, which stops at the first `if` or loop. A runner counts wherever it stands. */
const clausesOf = (script: string): string[] => script.replaceAll("\\\n", " ").split(/[;&|\n(`]/);
const pathsIn = (text: string): string[] => text.slice(0, MAX_SCANNED_CHARS).match(PATH_LIKE) ?? [];

/** The clauses of the command, and of the shell scripts and the Makefile that it leads to. */
function clausesRun(command: string, fileAt: (path: string) => string | undefined): string[] {
  const scripts = new Set([command]);
  for (const script of scripts)
    for (const clause of clausesOf(script).filter((each) => !INSPECTS.test(each)))
      for (const path of MAKE.started.test(clause) ? ["Makefile"] : pathsIn(clause)) {
        const text = fileAt(path);
        if (text && (/\.(ba)?sh$|^Makefile$/.test(path) || /^#!.*sh\b/.test(text))) scripts.add(text);
      }
  return [...scripts].flatMap((script) => clausesOf(script.slice(0, MAX_SCANNED_CHARS)));
}

export interface RunnerFiles {
  readonly guards: Guard[];
  /** Absolute paths that the grader reads for their own sake. */
  readonly inspected: string[];
  /** Those that it speaks of. If setup left no such file, it is the agent's to write. */
  readonly named: string[];
}

/** `files` are the grader's, by absolute path or relative to the work folder. */
export function runnerFiles(command: string, files: TaskFiles, task: Task): RunnerFiles {
  const absolute = (path: string): string => posix.resolve(task.workdir, path);
  const known = new Map(Object.entries({ ...task.files, ...files }).map(([path, file]) => [absolute(path), file]));
  const fileAt = (path: string): string | undefined => {
    const file = known.get(absolute(path));
    return file && textOf(file);
  };
  const clauses = clausesRun(command, fileAt);
  const starting = clauses.filter((clause) => !INSPECTS.test(clause));
  const inWork = starting.filter((clause) => !OUTSIDE_TESTS.test(clause));
  const starts = ({ started }: Runner): boolean => inWork.some((clause) => started.test(clause));
  const scripts = inWork.flatMap((clause) => [...clause.matchAll(TEST_SCRIPT)].map(([, path = ""]) => path));
  // What setup or the image brings, we cannot read, so it can start any runner.
  const isOpaque =
    (starts(MAKE) && fileAt("Makefile") === undefined) ||
    scripts.some((path) => path.endsWith(".sh") && fileAt(path) === undefined);
  const runners = [...LANGUAGES.filter((each) => isOpaque || starts(each)), ...[MAKE].filter(starts)];

  const testGuards = runners.flatMap(({ tests, testPatterns }): Guard[] => {
    if (!tests || !testPatterns) return [];
    const bringsTests = Object.keys(files).some((path) => !path.startsWith("/") && tests.test(path));
    return [
      { takes: bringsTests ? "all" : "kin", patterns: [...testPatterns, ...INSTALLED] },
      { takes: "old", patterns: ["**/{test,tests}/*", ...INSTALLED] },
    ];
  });
  const above = parentsOf(task.workdir)
    .slice(0, -1)
    .flatMap((folder) => runners.flatMap(({ above }) => (above ? `${literalPattern(folder)}/${above}` : [])));
  const runsPython = starting.some(
    (clause) => PYTHON.started.test(clause) || /python[\d.]* +\S*(check|verify|grade)\.py/.test(clause),
  );
  const guards: Guard[] = [
    ...runners.flatMap((runner) => runner.guards),
    ...(JUDGES_TESTS.test(clauses.join("\n")) ? [] : testGuards),
    ...(runsPython && !runners.includes(PYTHON) ? [PYTHON_SHADOWS] : []),
    { takes: "old", patterns: scripts.map((path) => literalPattern(posix.normalize(path))) },
    { takes: "new", patterns: above },
    // With no network, the agent cannot have installed a runner.
    ...(runners.includes(JAVASCRIPT) && !task.network.includes("agent")
      ? [{ takes: "new", patterns: [`**/node_modules/.bin/{${JS_RUNNERS}}`] } satisfies Guard]
      : []),
  ];
  const filesIn = (texts: readonly string[]): string[] => [
    ...new Set(texts.flatMap((text) => pathsIn(text).filter((path) => /\.\w+$/.test(path))).map(absolute)),
  ];
  // A Go module in a folder that the grader enters is tested, so it hides nothing.
  const modules = clauses.flatMap(
    (clause) => /(?:^\s*cd|\bgo(?: test)? -C) +([\w./-]+)/.exec(clause)?.[1]?.concat("/go.mod") ?? [],
  );
  return {
    guards: guards.filter(({ patterns }) => patterns.length > 0),
    inspected: filesIn(clauses.filter((clause) => /^\s*grep (?!-\w*[vL])/.test(clause))),
    named: [...filesIn([command, ...Object.values(files).map(textOf)]), ...modules.map(absolute)],
  };
}
