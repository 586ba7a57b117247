// A store's history as a sequence of steps, each a weight version or else a run.

import type { Version } from "../../common/api.js";
import type { EpisodeSummary } from "../records/summary.js";

export interface Step {
  readonly version: Version | null;
  /** That of its first episode. */
  readonly runId: string | null;
  readonly summaries: EpisodeSummary[];
}

interface OpenStep extends Step {
  endedAt: number;
}

const endOf = ({ endedAt, startedAt }: EpisodeSummary): number => endedAt ?? startedAt;

/**
 * In the order that they happened. A version that returns, after a rollback or with a new run, is a step of its own.
 * An episode of unknown version in the midst of a versioned run stays with its neighbours.
 */
export function stepsOf(summaries: readonly EpisodeSummary[]): Step[] {
  const steps: OpenStep[] = [];
  const byName = new Map<string, OpenStep>();
  const byRun = new Map<string | null, OpenStep>();
  for (const each of summaries.filter(({ outcome }) => outcome !== null).sort((a, b) => endOf(a) - endOf(b))) {
    const { version, runId, startedAt } = each;
    const name = JSON.stringify(version);
    let step = version === null ? byRun.get(runId) : byName.get(name);
    const returns =
      step && version !== null && startedAt > step.endedAt && (step !== steps.at(-1) || !byRun.has(runId));
    if (!step || returns) {
      step = { version, runId, summaries: [], endedAt: 0 };
      steps.push(step);
      byName.set(name, step);
    }
    step.summaries.push(each);
    step.endedAt = endOf(each);
    byRun.set(runId, step);
  }
  return steps;
}

export const summariesIn = (steps: readonly Step[]): EpisodeSummary[] => steps.flatMap(({ summaries }) => summaries);

export function nameOfStep({ version, runId }: Pick<Step, "version" | "runId">): string {
  if (version !== null) return `version ${version}`;
  return runId === null ? "the sessions with no version" : `run ${runId}`;
}

export function nameOfSteps(steps: readonly Step[]): string {
  const [first, last] = [steps[0], steps.at(-1)];
  if (!first || !last) return "nothing";
  if (first === last) return nameOfStep(first);
  if (first.version !== null && last.version !== null) return `versions ${first.version} to ${last.version}`;
  return `${nameOfStep(first)} to ${nameOfStep(last)}`;
}
