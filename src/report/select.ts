// Turns --run, --purpose, --before and --after into sets of episodes.

import { InputError } from "../../common/errors.js";
import type { EpisodeIndex } from "../records/episode-index.js";
import { buildFilter, type FilterOptions } from "../records/filter.js";
import type { EpisodeSummary } from "../records/summary.js";
import { nameOfSteps, stepsOf, summariesIn } from "./steps.js";

export type Source = Pick<EpisodeIndex, "summaries" | "runs">;

export interface Side {
  readonly name: string;
  readonly summaries: readonly EpisodeSummary[];
}

const RUN_PREFIX = "run:";

/** Evaluation is left out by default so that it does not blur training. Where there is no training, it is what was meant. */
export function inScope(source: Source, scope: FilterOptions): EpisodeSummary[] {
  const chosen = filtered(source, scope);
  return chosen.length > 0 || scope.purpose ? chosen : filtered(source, { ...scope, purpose: "eval" });
}

function filtered({ summaries, runs }: Source, scope: FilterOptions): EpisodeSummary[] {
  const reasonToSkip = buildFilter(scope, runs);
  return summaries.filter(
    ({ runId, purpose, outcome, reward }) => !reasonToSkip({ run_id: runId, purpose, outcome, reward }),
  );
}

/** Numbers go by size. Names go by time, from the first's first step to the last's last. */
function inRange(summaries: readonly EpisodeSummary[], first: string, last: string): EpisodeSummary[] {
  const [low, high] = [Number(first), Number(last)];
  if (Number.isFinite(low + high))
    return summaries.filter(({ version }) => version !== null && Number(version) >= low && Number(version) <= high);
  const steps = stepsOf(summaries);
  const from = steps.findIndex(({ version }) => version === first);
  return from < 0 ? [] : summariesIn(steps.slice(from, steps.findLastIndex(({ version }) => version === last) + 1));
}

/** A version comes before a run of the same name, unless `run:` says otherwise. */
export function sideCalled(flag: string, given: string, source: Source, scope: FilterOptions): Side {
  const summaries = inScope(source, scope);
  const exact = summaries.filter(({ version }) => version !== null && String(version) === given);
  if (exact.length > 0) {
    const { length } = stepsOf(summaries).filter(({ version }) => version !== null && String(version) === given);
    return { name: `version ${given}${length > 1 ? ` (${length} separate steps, pooled)` : ""}`, summaries: exact };
  }
  const [, first, last] = given.match(/^(.+)\.\.(.+)$/) ?? [];
  const range = first && last ? inRange(summaries, first, last) : [];
  if (range.length > 0) return { name: `versions ${first} to ${last}`, summaries: range };

  const run = given.startsWith(RUN_PREFIX) ? given.slice(RUN_PREFIX.length) : given;
  const isRun = source.runs.has(run) || [...source.runs.values()].some(({ name }) => name === run);
  const ofRun = isRun ? inScope(source, { ...scope, run: [run] }) : [];
  if (ofRun.length > 0) return { name: `run ${run}`, summaries: ofRun };
  const versions = stepsOf(summaries).filter(({ version }) => version !== null);
  const runs = [...source.runs.values()].map(({ id, name }) => (name === null ? id : `${id} (${name})`));
  throw new InputError(
    `${flag}: no episode has the version or run "${given}". The store has ${versions.length > 0 ? nameOfSteps(versions) : "no versions"}, and ${runs.length > 0 ? `the runs ${runs.join(", ")}` : "no runs"}.`,
  );
}
