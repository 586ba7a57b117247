// Turns --run, --purpose, --before and --after into sets of episodes.

import { InputError } from "../../common/errors.js";
import { buildFilter } from "../export/filter.js";
import type { EpisodeFacts } from "../records/facts.js";
import type { HealthReader } from "../records/health-reader.js";
import { factsIn, nameOfSteps, stepsOf } from "./steps.js";

export type Source = Pick<HealthReader, "facts" | "runs">;

export interface Scope {
  readonly run: string[];
  readonly purpose: "train" | "eval" | "all" | undefined;
}

export interface Side {
  readonly name: string;
  readonly facts: readonly EpisodeFacts[];
}

const RUN_PREFIX = "run:";

export function inScope({ facts, runs }: Source, scope: Scope): EpisodeFacts[] {
  const settings = new Map([...runs].map(([id, run]) => [id, run.settings]));
  const reasonToSkip = buildFilter({ ...scope, outcome: [], min_reward: undefined, max_reward: undefined }, settings);
  return facts.filter(
    ({ runId, purpose, outcome, reward }) => !reasonToSkip({ run_id: runId, purpose, outcome, reward }),
  );
}

/** Numbers go by size. Names go by time, from the first's first step to the last's last. */
function inRange(facts: readonly EpisodeFacts[], first: string, last: string): EpisodeFacts[] {
  const [low, high] = [Number(first), Number(last)];
  if (Number.isFinite(low + high))
    return facts.filter(({ version }) => version !== null && Number(version) >= low && Number(version) <= high);
  const steps = stepsOf(facts);
  const from = steps.findIndex(({ version }) => version === first);
  return from < 0 ? [] : factsIn(steps.slice(from, steps.findLastIndex(({ version }) => version === last) + 1));
}

/** A version comes before a run of the same name, unless `run:` says otherwise. */
export function sideCalled(flag: string, given: string, source: Source, scope: Scope): Side {
  const facts = inScope(source, scope);
  const exact = facts.filter(({ version }) => version !== null && String(version) === given);
  if (exact.length > 0) return { name: `version ${given}`, facts: exact };
  const [, first, last] = given.match(/^(.+)\.\.(.+)$/) ?? [];
  const range = first && last ? inRange(facts, first, last) : [];
  if (range.length > 0) return { name: `versions ${first} to ${last}`, facts: range };

  const run = given.startsWith(RUN_PREFIX) ? given.slice(RUN_PREFIX.length) : given;
  const isRun = source.runs.has(run) || [...source.runs.values()].some(({ name }) => name === run);
  const ofRun = isRun ? inScope(source, { ...scope, run: [run] }) : [];
  if (ofRun.length > 0) return { name: `run ${run}`, facts: ofRun };
  const versions = stepsOf(facts).filter(({ version }) => version !== null);
  const runs = [...source.runs.values()].map(({ id, name }) => (name === null ? id : `${id} (${name})`));
  throw new InputError(
    `${flag}: no episode has the version or run "${given}". The store has ${versions.length > 0 ? nameOfSteps(versions) : "no versions"}, and ${runs.length > 0 ? `the runs ${runs.join(", ")}` : "no runs"}.`,
  );
}
