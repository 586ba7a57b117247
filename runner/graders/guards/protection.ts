// What is put back before a task's graders run. It is worked out at use, so it is no part of a task's digest.
import { posix } from "node:path";
import type { Guard, Protection } from "../../../sidecar/link/protocol.js";
import { isHarborCommand } from "../../loaders/harbor/test-command.js";
import { AGENT_HOME } from "../../sandbox/provider.js";
import type { Task } from "../../task/task.js";
import { type GraderSpec, graderFiles, protectedPatterns, type SingleSpec, singles } from "../index.js";
import { CARGO_OUTPUT, NAMES_SHADOW, PYTHON_SHADOWS, runnerFiles } from "./runner-files.js";

/** A diff leaves these out, so what a judge has not seen must not run. */
const UNSEEN: Guard = { takes: "built", patterns: ["**/{__pycache__,.pytest_cache,.mypy_cache,.ruff_cache}"] };
/** No task needs these in the home folder, even where that is part of the work. */
const HOME_HOOKS: Guard = {
  takes: "new",
  patterns: ["~/.local/lib/*/site-packages/{sitecustomize,usercustomize}{,.*}"],
};

const exceptionsOf = (spec: SingleSpec): string[] =>
  "protect" in spec ? spec.protect.filter((pattern) => pattern.startsWith("!")) : [];

/** The task names the home folder as work, or its format grades the whole machine. */
export const homeIsWork = ({ workdir, writable, grader }: Task): boolean =>
  [workdir, ...writable].some((folder) => `${AGENT_HOME}/`.startsWith(posix.join(folder, "/"))) ||
  singles(grader).some((spec) => spec.kind === "reward_file" && isHarborCommand(spec.command));

/** Paths in the home folder that the task leaves to the agent. */
export const homeExceptions = ({ grader }: Task): string[] =>
  singles(grader)
    .flatMap(exceptionsOf)
    .filter((pattern) => /^!~?\//.test(pattern));

function impliedBy(spec: SingleSpec, task: Task): Pick<Protection, "guards" | "mayChange" | "mayAdd"> {
  const none = { guards: [], mayChange: [], mayAdd: [] };
  if (spec.kind === "http" || spec.kind === "module") return { ...none, guards: [UNSEEN] };
  if (spec.kind === "tests") return { ...none, guards: spec.parser === "cargo" ? [CARGO_OUTPUT] : [PYTHON_SHADOWS] };
  if (spec.kind !== "command" && spec.kind !== "reward_file") return none;
  const { guards, inspected, named } = runnerFiles(spec.command, Object.fromEntries(graderFiles(spec)), task);
  if (guards.length === 0) return none;
  const atHome = homeIsWork(task) && guards.includes(PYTHON_SHADOWS) ? [HOME_HOOKS] : [];
  return { guards: [...guards, ...atHome], mayChange: inspected, mayAdd: named };
}

/** For the task's whole grader, or for one of its parts. */
export function protectionOf(task: Task, grader: GraderSpec = task.grader): Protection {
  const specs = singles(grader);
  const filesOf = (each: GraderSpec): string[] => graderFiles(each).map(([path]) => posix.resolve(task.workdir, path));
  const all = singles(task.grader);
  const earlier = all.slice(0, Math.max(all.indexOf(specs[0] as SingleSpec), 0));
  const implied = specs.map((spec) => {
    const { guards, ...rest } = impliedBy(spec, task);
    return {
      ...rest,
      guards: guards.map((each) => ({ ...each, patterns: [...each.patterns, ...exceptionsOf(spec)] })),
    };
  });
  const runsCommands = specs.some((spec) => "protect" in spec);
  return {
    lists: protectedPatterns(grader).filter((patterns) => patterns.some((pattern) => !pattern.startsWith("!"))),
    guards: runsCommands ? implied.flatMap(({ guards }) => guards) : [],
    // A part can run the files that an earlier one brought.
    mayChange: [...implied.flatMap(({ mayChange }) => mayChange), ...earlier.flatMap(filesOf)],
    mayAdd: implied.flatMap(({ mayAdd }) => mayAdd),
    home: runsCommands && !homeIsWork(task) ? ["~/", ...homeExceptions(task)] : [],
    hidden: filesOf(grader),
  };
}

/** Whether the task's solution is worth a sandbox, to see which guarded files it writes. */
export const mayWriteGuarded = ({ solution }: Task, { guards }: Protection): boolean =>
  solution !== null && guards.some(({ takes }) => (takes === "new" ? NAMES_SHADOW.test(solution) : takes !== "built"));

export const protectsAnything = ({ lists, guards, home, hidden }: Protection): boolean =>
  [lists, guards, home, hidden].some(({ length }) => length > 0);
