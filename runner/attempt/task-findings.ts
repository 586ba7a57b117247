// What a run has learnt of a task. It holds for all of the task's episodes, so it is found once.
import { LRUCache } from "lru-cache";
import { digestOf, withSortedKeys } from "../../common/digest.js";
import type { SandboxProvider } from "../sandbox/provider.js";
import type { Task } from "../task/task.js";
import { LostWork } from "./lost-work.js";

const MAX_TASKS = 10_000;

export class TaskFindings {
  /** A program that its grader needs, and that no agent could supply. */
  missingProgram: string | null = null;
  readonly lostWork = new LostWork();
  private readonly found = new Map<string, Promise<unknown>>();

  /** Callers share one try, and a failed one is forgotten. */
  once<T>(name: string, find: () => Promise<T>): Promise<T> {
    const finding =
      (this.found.get(name) as Promise<T> | undefined) ??
      find().catch((error: unknown) => {
        this.forget(name);
        throw error;
      });
    this.found.set(name, finding);
    return finding;
  }

  forget(name: string): void {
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
