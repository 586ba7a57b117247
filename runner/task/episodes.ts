import type { ForkSource, SessionSpec } from "../../common/api.js";
import { digestOf, sortedEntries, withSortedKeys } from "../../common/digest.js";
import type { TRIAL } from "../../common/trial.js";
import type { TaskFiles } from "./fields.js";
import type { AgentWork } from "./outcome.js";
import type { GraderSpec, Task } from "./task.js";

export type Purpose = "train" | "eval";

export interface SessionSettings {
  readonly sampling: SessionSpec["sampling"];
  readonly limits: SessionSpec["limits"] & { readonly turns: number };
  readonly withConversations?: boolean;
}

/** The `n` episodes of a task that share a baseline. */
export interface Group extends SessionSettings {
  readonly id: string;
  readonly runId: string;
  readonly task: Task;
  readonly n: number;
  /** Set for a trainer's group, and for a trial of the agent. */
  readonly purpose?: Purpose | typeof TRIAL;
  /** The highest goes first. It is 0 unless set. */
  readonly priority?: number;
  /** For each episode, the last attempt whose reward no longer counts. */
  readonly staleAttempts?: readonly number[];
  readonly maxStaleness?: number | null;
  /** What each of its episodes replays first. */
  readonly fork?: ForkSource | undefined;
}

export interface Episode {
  readonly id: string;
  readonly groupId: string;
  readonly runId: string;
  readonly task: Task;
  readonly fork?: ForkSource | undefined;
}

/** All that is known of one whose agent runs elsewhere. */
export type EpisodeIds = Omit<Episode, "task"> & { readonly task: Pick<Task, "id" | "metadata"> };

export const episodeIdOf = (groupId: string, sample: number): string => `${groupId}-${sample}`;

export function episodesOf(group: Pick<Group, "id" | "runId" | "task" | "n" | "fork">): Episode[] {
  const { id: groupId, runId, task, n, fork } = group;
  return Array.from({ length: n }, (_, sample) => ({ id: episodeIdOf(groupId, sample), groupId, runId, task, fork }));
}

/** A task can lower the limit on turns. */
export const limitsOf = ({ task, limits }: Pick<Group, "task" | "limits">): Group["limits"] =>
  task.max_turns ? { ...limits, turns: Math.min(limits.turns, task.max_turns) } : limits;

/** The task as it runs, where the run has this `--image`. */
export const onImage = <T extends Pick<Task, "image"> & Partial<Pick<Task, "build" | "install">>>(
  task: T,
  image: string | undefined,
): T => ({
  ...task,
  image: task.image ?? (task.build || task.install ? null : image) ?? null,
});

/** An image's name stands for its recipe too. */
const ownInstall = ({ image, install }: Task): unknown => (install && !image ? withSortedKeys(install) : null);

/** Stored runs resume by its digest, so a field counts only where it is set, and this form never changes. */
function contentOf(task: Task): unknown[] {
  const { id, prompt, image, workdir, files, setup, grader, network, cache_setup, ...others } = task;
  const {
    solution: _unseen,
    metadata: _notes,
    resources: _checkedOnly,
    replay_safe: _scoresAlike,
    writable,
    ...rest
  } = others;
  // The oldest form, from before there were other graders or `protect`.
  const { protect, files: own = {} }: GraderSpec & { protect?: string[]; files?: TaskFiles } = grader;
  const graded =
    grader.kind === "command" && !protect?.length
      ? { ...grader, files: sortedEntries(own), protect: undefined }
      : withSortedKeys(grader);
  const set = sortedEntries({
    ...rest,
    install: ownInstall(task),
    writable: writable.length > 0 ? writable : null,
  }).filter(([, value]) => value !== null);
  return [
    [id, prompt, image, workdir, sortedEntries(files), setup, graded],
    ...network.toSorted(),
    ...(cache_setup ? ["cache_setup"] : []),
    ...set,
  ];
}

/** Of what decides the prompt and the files that an agent starts from. Only these must stay for a re-grading. */
export function startingPointDigest(task: Task): string {
  const { prompt, system, image, workdir, writable, files, setup, build } = task;
  const built = build ? [sortedEntries(build.files), build.folders, build.links] : [];
  const installed = [ownInstall(task)].filter(Boolean);
  return digestOf([prompt, system, image, workdir, writable, sortedEntries(files), setup, ...built, ...installed]);
}

export const graderDigest = ({ grader }: Task): string => digestOf([withSortedKeys(grader)]);

export function agentWorkOf(task: Task, outcome: AgentWork["outcome"], changes: AgentWork["changes"]): AgentWork {
  return { taskDigest: startingPointDigest(task), graderDigest: graderDigest(task), outcome, changes };
}

export const groupIdOf = (runId: string, task: Task): string => digestOf([runId, ...contentOf(task)]).slice(0, 20);

/**
 * Ids follow from the run and from what each task says, not from its place in a file. That is how a second run finds
 * finished episodes, even with more tasks or a larger n, and why an edited task is run again.
 */
export function planGroups(runId: string, tasks: readonly Task[], each: SessionSettings & Pick<Group, "n">): Group[] {
  return tasks.map((task) => ({ id: groupIdOf(runId, task), runId, task, ...each }));
}

/** The same fork has the same id, so a second run of it adds only what is missing. */
export function planFork(runId: string, task: Task, each: SessionSettings & Pick<Group, "n">, fork: ForkSource): Group {
  const from = [fork.episode_id, fork.attempt, fork.replies];
  return { ...each, id: digestOf([runId, from, ...contentOf(task)]).slice(0, 20), runId, task, fork };
}
