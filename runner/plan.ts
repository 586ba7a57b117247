import { digestOf } from "../src/shared/digest.js";
import type { Purpose } from "./group-ledger.js";
import type { Task } from "./tasks/task.js";

export interface Episode {
  readonly id: string;
  readonly groupId: string;
  readonly runId: string;
  readonly task: Task;
  /** Set for a trainer's group. */
  readonly purpose?: Purpose;
}

export const episodeIdOf = (groupId: string, sample: number): string => `${groupId}-${sample}`;

export function episodesOf(runId: string, groupId: string, task: Task, n: number): Episode[] {
  return Array.from({ length: n }, (_, sample) => ({ id: episodeIdOf(groupId, sample), groupId, runId, task }));
}

/**
 * Ids follow from the run and from what each task says, not from its place in a file. That is how a second run finds
 * finished episodes, even with more tasks or a larger n, and why an edited task is run again.
 */
export function planEpisodes(runId: string, tasks: readonly Task[], n: number): Episode[] {
  return tasks.flatMap((task) => {
    const { id, prompt, image, workdir, files, setup, grader, network, cache_setup } = task;
    const sorted = (entries: Record<string, string>): unknown =>
      Object.entries(entries).sort(([a], [b]) => (a < b ? -1 : 1));
    const content = [id, prompt, image, workdir, sorted(files), setup, { ...grader, files: sorted(grader.files) }];
    const options = [...network.toSorted(), ...(cache_setup ? ["cache_setup"] : [])];
    const groupId = digestOf([runId, content, ...options]).slice(0, 20);
    return episodesOf(runId, groupId, task, n);
  });
}
