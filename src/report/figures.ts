// The health figures of any set of episodes.
import type { Version } from "../../common/api.js";
import { groupBy } from "../../common/group-by.js";
import type { SessionSummary } from "../../common/session-summary.js";
import { type EpisodeSummary, isFailure } from "../records/summary.js";
import type { Interval } from "./intervals.js";
import { ksFor, type PassAtK, rewardsByTask, scoredAmong, scoresOf } from "./scores.js";

/** A mean or a share is null when there is nothing to take it over. Unless a field says so, replaced attempts are in none. */
export interface Health {
  /** Those that have ended. */
  readonly episodes: number;
  readonly running: number;
  readonly rewarded: number;
  /** Those with a reward. This and the next three leave forks out, unless there is nothing else. */
  readonly tasks: number;
  readonly meanReward: number | null;
  readonly rewardInterval: Interval | null;
  readonly passAtK: readonly PassAtK[];
  readonly outcomes: Readonly<Record<string, number>>;
  /** Those that have ended, replaced ones too, since retries hide an outage. */
  readonly attempts: number;
  /** Attempts that the infrastructure failed, by outcome, and their share of all. */
  readonly failures: Readonly<Record<string, number>>;
  readonly failureShare: number | null;
  /** `model` is the time with a model call under way, which is part of `agent`. */
  readonly meanMs: Readonly<Record<"setup" | "agent" | "grading" | "model", number | null>>;
  /** Groups with two rewards or more, and the share of those whose rewards are all equal. */
  readonly groups: number;
  readonly noSignalShare: number | null;
  /** From here on, the figures are over the episodes that neither failed nor were cancelled. */
  readonly rowsPerEpisode: number | null;
  readonly turnsPerEpisode: number | null;
  /** Summed over the calls, each of which has the whole history. */
  readonly promptTokensPerEpisode: number | null;
  readonly sampledTokensPerEpisode: number | null;
  readonly trainedTokensPerEpisode: number | null;
  /** The share of episodes that have at least one. */
  readonly malformedCallShare: number | null;
  readonly lengthStopShare: number | null;
  readonly overflowShare: number | null;
  readonly branchShares: Readonly<Record<string, number>>;
  /** If any replayed a reply: those that resumed a lost attempt, the tokens that this saved, and the forks. */
  readonly replays?: Readonly<Record<"resumed_episodes" | "resumed_tokens" | "forked_episodes", number>>;
  /** Of the answers that had to fit a schema, if any did. */
  readonly answerShares?: Omit<NonNullable<SessionSummary["answers"]>, "asked">;
}

export function meanOf<T>(items: readonly T[], measure: (item: T) => number | null | undefined): number | null {
  let [sum, count] = [0, 0];
  for (const item of items) {
    const value = measure(item);
    if (value === null || value === undefined) continue;
    sum += value;
    count++;
  }
  return count > 0 ? sum / count : null;
}

/** The commonest first. */
function countsOf(names: readonly (string | null)[], per = 1): Record<string, number> {
  const counts = [...groupBy(names, String)].map(([name, all]) => [name, all.length / per] as const);
  return Object.fromEntries(counts.sort((a, b) => b[1] - a[1]));
}

/** The policy had a fair try at it, and no later attempt replaces it. */
export const isPlayed = (episode: EpisodeSummary): boolean =>
  !episode.replaced && episode.outcome !== null && episode.outcome !== "cancelled" && !isFailure(episode);

/** For each group with two rewards or more, whether they are all equal. */
export function groupVerdicts(episodes: readonly EpisodeSummary[]): { first?: EpisodeSummary; hasNoSignal: boolean }[] {
  const rewarded = episodes.filter(({ reward, groupId, replaced }) => reward !== null && groupId !== null && !replaced);
  return [...groupBy(rewarded, ({ groupId }) => groupId).values()]
    .filter((group) => group.length > 1)
    .map((group) => ({ first: group[0], hasNoSignal: group.every(({ reward }) => reward === group[0]?.reward) }));
}

function answerShares(calls: readonly SessionSummary[]): Pick<Health, "answerShares"> {
  const counts = calls.flatMap(({ answers }) => answers ?? []);
  const share = (name: keyof (typeof counts)[number]): number =>
    Number(meanOf(counts, (each) => each[name])) / Number(meanOf(counts, ({ asked }) => asked));
  if (counts.length === 0) return {};
  return { answerShares: { resampled: share("resampled"), constrained: share("constrained"), unmet: share("unmet") } };
}

function replayCounts(calls: readonly SessionSummary[]): Pick<Health, "replays"> {
  const resumed = calls.flatMap(({ resumedTokens }) => resumedTokens ?? []);
  const forks = calls.filter(({ inheritedTokens }) => inheritedTokens).length;
  if (resumed.length + forks === 0) return {};
  const tokens = resumed.reduce((a, b) => a + b, 0);
  return { replays: { resumed_episodes: resumed.length, resumed_tokens: tokens, forked_episodes: forks } };
}

/** `ks` are those of pass@k, in place of the usual ones. */
export function healthOf(summaries: readonly EpisodeSummary[], ks: readonly number[] = []): Health {
  const attempts = summaries.filter(({ outcome }) => outcome !== null);
  const episodes = attempts.filter(({ replaced }) => !replaced);
  const failures = attempts.filter(isFailure);
  const played = episodes.filter(isPlayed);
  const calls = played.map((each) => each.calls).filter((each) => each !== null);
  const noSignal = groupVerdicts(episodes);
  const scored = scoredAmong(episodes);
  const scores = scoresOf(rewardsByTask(scored), ksFor(scored, ks));
  const shareWith = (count: (each: SessionSummary) => number): number | null =>
    meanOf(calls, (each) => Number(count(each) > 0));
  return {
    episodes: episodes.length,
    running: summaries.length - attempts.length,
    rewarded: episodes.filter(({ reward }) => reward !== null).length,
    tasks: scores.tasks,
    meanReward: scores.reward?.value ?? null,
    rewardInterval: scores.reward?.interval ?? null,
    passAtK: scores.passAtK,
    outcomes: countsOf(episodes.map(({ outcome }) => outcome)),
    attempts: attempts.length,
    failures: countsOf(failures.map(({ outcome }) => outcome)),
    failureShare: attempts.length > 0 ? failures.length / attempts.length : null,
    meanMs: {
      setup: meanOf(episodes, ({ stageMs }) => stageMs.setup),
      agent: meanOf(episodes, ({ stageMs }) => stageMs.agent),
      grading: meanOf(episodes, ({ stageMs }) => stageMs.grading),
      model: meanOf(episodes, (each) => each.calls?.modelMs),
    },
    groups: noSignal.length,
    noSignalShare: meanOf(noSignal, ({ hasNoSignal }) => Number(hasNoSignal)),
    rowsPerEpisode: meanOf(played, ({ rows }) => rows),
    turnsPerEpisode: meanOf(calls, ({ turns }) => turns),
    promptTokensPerEpisode: meanOf(calls, ({ promptTokens }) => promptTokens),
    sampledTokensPerEpisode: meanOf(calls, ({ sampledTokens }) => sampledTokens),
    trainedTokensPerEpisode: meanOf(calls, ({ trainedTokens }) => trainedTokens),
    malformedCallShare: shareWith(({ malformedCalls }) => malformedCalls),
    lengthStopShare: shareWith(({ lengthStops }) => lengthStops),
    overflowShare: shareWith(({ overflows }) => overflows),
    branchShares: countsOf(
      calls.flatMap(({ branches }) => Object.keys(branches)),
      calls.length,
    ),
    ...answerShares(calls),
    ...replayCounts(calls),
  };
}

/** Of summaries that are earliest first. The unknown version leads; numbers go by size, and names by their first episode. */
export function byVersion(summaries: readonly EpisodeSummary[]): [Version | null, EpisodeSummary[]][] {
  const entries = [...groupBy(summaries, ({ version }) => version)];
  const known = entries.filter(([version]) => version !== null);
  if (known.every(([version]) => typeof version === "number")) known.sort(([a], [b]) => Number(a) - Number(b));
  return [...entries.filter(([version]) => version === null), ...known];
}

/** Sessions with no runner come under null. */
export const byRun = (summaries: readonly EpisodeSummary[]): [string | null, EpisodeSummary[]][] => [
  ...groupBy(summaries, ({ runId }) => runId),
];
