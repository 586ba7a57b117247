// The stored episodes that `run --fork` names.
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { ForkPoint } from "../../common/api.js";
import { InputError } from "../../common/errors.js";
import { LEDGER_FILE, Ledger } from "../../runner/ledger/ledger.js";
import { findSource, type Source } from "../../runner/schedule/forks.js";
import type { Task } from "../../runner/task/task.js";

/** A trainer's episode can have colons in its id. */
function pointOf(flag: string): ForkPoint {
  const colon = flag.lastIndexOf(":");
  return { episode_id: flag.slice(0, colon), replies: Number(flag.slice(colon + 1)) };
}

/** They are read before anything is built, so that only their tasks' images are fetched. */
export function findSources(store: string, flags: readonly string[]): Source[] {
  if (!existsSync(join(store, LEDGER_FILE))) throw new InputError(`--fork: the store ${store} has no episodes`);
  const ledger = new Ledger(store, "read");
  try {
    return [...new Set(flags)].map((flag) => findSource(ledger, pointOf(flag)));
  } finally {
    ledger.close();
  }
}

export function taskOf({ attempt: { taskId, episodeId } }: Source, tasks: readonly Task[]): Task {
  const task = tasks.find(({ id }) => id === taskId);
  if (!task) throw new InputError(`--tasks has no ${JSON.stringify(taskId)}, which is the task of ${episodeId}`);
  return task;
}
