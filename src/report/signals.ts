// The figures that are watched for a change.

import type { SessionSummary } from "../../common/session-summary.js";
import { type EpisodeSummary, isFailure } from "../records/summary.js";
import type { Tier } from "./change.js";
import { groupVerdicts, isPlayed } from "./figures.js";

export interface Signal {
  readonly what: string;
  readonly tier: Tier;
  /** The subject of a sentence. */
  readonly name: string;
  /** Null for an episode that says nothing about it. */
  measure(episode: EpisodeSummary): number | null;
  /** It is a mean of any numbers, and not a share. */
  readonly isMean?: boolean;
  /** The direction that does harm. With 0, it is shown beside other changes and never searched for. */
  readonly worse: 1 | -1 | 0;
  /** It strikes an episode whatever its task. */
  readonly isIndependent?: boolean;
}

const WHATEVER_THE_TASK = ["engine_failed", "gateway_failed", "runner_lost"];
const PLAIN_ENDS = ["completed", "finalized"];

const ofCalls =
  (measure: (calls: SessionSummary) => number): Signal["measure"] =>
  (episode) =>
    episode.calls && isPlayed(episode) ? measure(episode.calls) : null;

function episodesWith(what: string, tier: Tier, thing: string, count: (calls: SessionSummary) => number): Signal {
  return {
    what,
    tier,
    name: `Episodes with ${thing}`,
    measure: ofCalls((calls) => Number(count(calls) > 0)),
    worse: 1,
  };
}

const meanOf = (what: string, name: string, measure: Signal["measure"], worse: Signal["worse"] = 0): Signal => ({
  what,
  tier: "effect",
  name,
  measure,
  isMean: true,
  worse,
});

export const REWARD = meanOf(
  "reward",
  "Mean reward",
  (episode) => (isPlayed(episode) && !episode.isFork ? episode.reward : null),
  -1,
);

const failure = (outcome: string): Signal => ({
  what: outcome,
  tier: "infrastructure",
  name: `Infrastructure failures (${outcome})`,
  measure: (episode) => Number(episode.outcome === outcome),
  worse: 1,
  isIndependent: WHATEVER_THE_TASK.includes(outcome),
});

const ending = (outcome: string): Signal => ({
  what: outcome,
  tier: "effect",
  name: `Episodes that ended as ${outcome}`,
  measure: (episode) => (isPlayed(episode) ? Number(episode.outcome === outcome) : null),
  worse: 1,
});

/** An episode's task is new in the first set that has it. */
function newTasks(sets: readonly (readonly EpisodeSummary[])[]): Signal {
  const seen = new Set<string | null>();
  const fresh = new Set<EpisodeSummary>();
  for (const summaries of sets) {
    if (seen.size > 0) for (const each of summaries) if (!seen.has(each.taskId)) fresh.add(each);
    for (const { taskId } of summaries) seen.add(taskId);
  }
  const first = new Set(sets[0]);
  const measure: Signal["measure"] = (episode) => (first.has(episode) ? null : Number(fresh.has(episode)));
  return { what: "new_tasks", tier: "tasks", name: "Episodes on tasks not seen before", measure, worse: 0 };
}

/** Each group speaks through its first episode. */
function noSignal(summaries: readonly EpisodeSummary[]): Signal {
  const verdicts = new Map(groupVerdicts(summaries).map(({ first, hasNoSignal }) => [first, Number(hasNoSignal)]));
  const measure: Signal["measure"] = (each) => verdicts.get(each) ?? null;
  return { what: "no_signal", tier: "effect", name: "Groups with no signal", measure, worse: 1 };
}

export function signalsOf(sets: readonly (readonly EpisodeSummary[])[]): Signal[] {
  const summaries = sets.flat();
  const outcomes = (some: EpisodeSummary[]): string[] => [...new Set(some.flatMap(({ outcome }) => outcome ?? []))];
  const reasons = new Set(summaries.flatMap(({ calls }) => Object.keys(calls?.branches ?? {})));
  return [
    ...outcomes(summaries.filter(isFailure)).map(failure),
    {
      ...episodesWith("retried_calls", "infrastructure", "a model call that failed and was retried", (c) => c.faults),
      isIndependent: true,
    },
    episodesWith("malformed_calls", "policy", "a malformed tool call", (calls) => calls.malformedCalls),
    episodesWith("length_stops", "policy", "a length stop", (calls) => calls.lengthStops),
    episodesWith("overflows", "policy", "a context overflow", (calls) => calls.overflows),
    episodesWith("unfit_answers", "policy", "an answer that did not fit its schema", ({ answers }) =>
      answers ? answers.resampled + answers.unmet : 0,
    ),
    episodesWith("foreign_calls", "policy", "a model call by another program", (calls) => calls.foreignCalls ?? 0),
    ...[...reasons].map((reason) =>
      episodesWith(`branch:${reason}`, "branching", `the branch reason ${reason}`, (c) => c.branches[reason] ?? 0),
    ),
    newTasks(sets),
    REWARD,
    ...outcomes(summaries.filter(isPlayed))
      .filter((outcome) => !PLAIN_ENDS.includes(outcome))
      .map(ending),
    noSignal(summaries),
    meanOf("rows", "Rows per episode", (each) => (isPlayed(each) ? each.rows : null)),
    meanOf(
      "turns",
      "Turns per episode",
      ofCalls(({ turns }) => turns),
    ),
    meanOf(
      "sampled_tokens",
      "Sampled tokens per episode",
      ofCalls(({ sampledTokens }) => sampledTokens),
    ),
  ];
}
