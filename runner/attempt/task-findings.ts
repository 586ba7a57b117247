// What a run has learnt of a task. It holds for all of the task's episodes, so it is found once.
import { posix } from "node:path";
import { LRUCache } from "lru-cache";
import { digestOf, withSortedKeys } from "../../common/digest.js";
import { AGENT_HOME, type SandboxProvider } from "../sandbox/provider.js";
import { wordingOf } from "../task/prompt.js";
import type { Task } from "../task/task.js";

const MAX_TASKS = 10_000;
const EPISODES_IN_A_ROW = 3;
const MAX_PATHS = 100;

const inWork = ({ workdir }: Task, path: string): boolean => path.startsWith(posix.join(workdir, "/"));

function patternOf(task: Task, path: string): string {
  if (inWork(task, path)) return posix.relative(task.workdir, path);
  return path.startsWith(`${AGENT_HOME}/`) ? `~${path.slice(AGENT_HOME.length)}` : path;
}

/**
 * A task that asks for a guarded file, and has no solution to show it, scores 0 however well it is done. This only warns,
 * so the prompt's words can serve as evidence and open no cheat.
 */
class LostWork {
  private isSettled = false;
  private failures = 0;
  /** What was put back in the work folder of every episode so far. */
  private common: readonly string[] | undefined;

  /** Gives a warning at most once, and none after an episode has scored in full. */
  warningAfter(task: Task, reward: number, putBack: readonly string[]): string | undefined {
    this.isSettled ||= task.solution !== null || reward >= 1;
    if (this.isSettled) return undefined;
    this.common = (this.common ?? putBack.filter((path) => inWork(task, path)).slice(0, MAX_PATHS)).filter((path) =>
      putBack.includes(path),
    );
    const wording = wordingOf(task);
    const words = new Set(wording.toLowerCase().match(/[\w.-]*\w/g));
    const named = putBack.find((path) =>
      // The caches of a home folder are full of names such as "log".
      inWork(task, path)
        ? words.has(posix.basename(path).toLowerCase())
        : [path, patternOf(task, path)].some((each) => wording.includes(each)),
    );
    const path = named ?? (++this.failures >= EPISODES_IN_A_ROW ? this.common[0] : undefined);
    if (path === undefined) return undefined;
    this.isSettled = true;
    const pattern = patternOf(task, path);
    // The agent names the file, and JSON keeps its control characters from the terminal.
    return (
      `the task ${task.id} scored ${reward} after the agent's change to ${JSON.stringify(pattern)} was undone. ` +
      `If that file is its work, give the task "protect": ${JSON.stringify([`!${pattern}`])} in its grader` +
      (inWork(task, path) ? ", or a solution that writes it" : "")
    );
  }
}

/** The number is a step's. */
type Finding = "solutionsFiles" | "failingSolution" | `missingProgram ${number}`;

export class TaskFindings {
  /** Says why no agent could pass it here, as when its grader lacks a program. */
  unplayable: string | null = null;
  /** An episode has earned a reward, so it can be passed. */
  hasPassed = false;
  readonly lostWork = new LostWork();
  private readonly found = new Map<Finding, Promise<unknown>>();

  /** Callers share one try, and a failed one is forgotten. */
  once<T>(name: Finding, find: () => Promise<T>): Promise<T> {
    const finding =
      (this.found.get(name) as Promise<T> | undefined) ??
      find().catch((error: unknown) => {
        this.forget(name);
        throw error;
      });
    this.found.set(name, finding);
    return finding;
  }

  forget(name: Finding): void {
    this.found.delete(name);
  }
}

const byProvider = new WeakMap<SandboxProvider, LRUCache<string, TaskFindings>>();

/** By what the task says, since a trainer sends the same one again and again. */
export function findingsOf(provider: SandboxProvider, { metadata: _notes, ...task }: Task): TaskFindings {
  const tasks = byProvider.get(provider) ?? new LRUCache({ max: MAX_TASKS, memoMethod: () => new TaskFindings() });
  byProvider.set(provider, tasks);
  return tasks.memo(digestOf([withSortedKeys(task)]));
}
