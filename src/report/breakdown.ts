// Episodes by their task, and by what their task's metadata says.
import { groupBy } from "../../common/group-by.js";
import { isRecord } from "../../common/json.js";
import type { Stores } from "../records/stores.js";
import type { EpisodeSummary } from "../records/summary.js";
import { isPlayed, meanOf } from "./figures.js";
import { naturalOrder } from "./format.js";
import { isPass, scoredAmong } from "./scores.js";

export type MetadataSource = Pick<Stores, "taskMetadata">;

export interface TaskLine {
  readonly task_id: string;
  /** Those that have ended. */
  readonly episodes: number;
  readonly rewarded: number;
  readonly passed: number;
  readonly mean_reward: number | null;
  readonly turns_per_episode: number | null;
  readonly prompt_tokens_per_episode: number | null;
  readonly sampled_tokens_per_episode: number | null;
}

const DEEPEST_KEY = 3;

function taskLine(taskId: string, episodes: readonly EpisodeSummary[]): TaskLine {
  const rewards = episodes.flatMap(({ reward }) => reward ?? []);
  const calls = episodes.filter(isPlayed).flatMap((each) => each.calls ?? []);
  return {
    task_id: taskId,
    episodes: episodes.length,
    rewarded: rewards.length,
    passed: rewards.filter(isPass).length,
    mean_reward: meanOf(rewards, Number),
    turns_per_episode: meanOf(calls, ({ turns }) => turns),
    prompt_tokens_per_episode: meanOf(calls, ({ promptTokens }) => promptTokens),
    sampled_tokens_per_episode: meanOf(calls, ({ sampledTokens }) => sampledTokens),
  };
}

/** In natural order. A session that names no task is in none. */
export function taskLines(summaries: readonly EpisodeSummary[]): TaskLine[] {
  return [...groupBy(scoredAmong(summaries), ({ taskId }) => taskId)]
    .flatMap(([taskId, episodes]) => (taskId === null ? [] : taskLine(taskId, episodes)))
    .sort((a, b) => naturalOrder(a.task_id, b.task_id));
}

/** Each value under its dotted path. */
function entriesOf(value: unknown, path: readonly string[] = []): [string, unknown][] {
  if (isRecord(value) && path.length < DEEPEST_KEY)
    return Object.entries(value).flatMap(([key, each]) => entriesOf(each, [...path, key]));
  return path.length > 0 && value != null ? [[path.join("."), value]] : [];
}

/** A group's episodes share their task, so each group's is read once. */
function withMetadata(summaries: readonly EpisodeSummary[], stores: MetadataSource) {
  return [...groupBy(summaries, ({ groupId }) => groupId).values()].map((episodes) => {
    const source = episodes.find((each) => each.source.attempt)?.source;
    return { episodes, metadata: new Map(entriesOf(source && stores.taskMetadata(source))) };
  });
}

export function metadataKeys(summaries: readonly EpisodeSummary[], stores: MetadataSource): string[] {
  const keys = withMetadata(summaries, stores).flatMap(({ metadata }) => [...metadata.keys()]);
  return [...new Set(keys)].sort(naturalOrder);
}

function labelsOf(value: unknown): (string | null)[] {
  const given = [value].flat().filter((each) => each != null);
  const labels = new Set(given.map((each) => (typeof each === "string" ? each : JSON.stringify(each))));
  return labels.size > 0 ? [...labels] : [null];
}

/** Numbers go by size, which for fractions and signs is not their natural order. Null comes last. */
function labelOrder(a: string | null, b: string | null): number {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  return Number(a) - Number(b) || naturalOrder(a, b);
}

/** Null has the tasks that lack the key. A task whose value is a list, as of tags, comes under each item. */
export function byMetadata(
  summaries: readonly EpisodeSummary[],
  key: string,
  stores: MetadataSource,
): [value: string | null, EpisodeSummary[]][] {
  const labelled = withMetadata(summaries, stores).flatMap(({ episodes, metadata }) =>
    labelsOf(metadata.get(key)).map((label) => ({ label, episodes })),
  );
  return [...groupBy(labelled, ({ label }) => label)]
    .sort(([a], [b]) => labelOrder(a, b))
    .map(([label, groups]) => [label, groups.flatMap(({ episodes }) => episodes)]);
}
