// Chooses runs by id or name, and episodes by their headers alone, so that no row is built for one that is left out.
import { InputError } from "../../common/errors.js";
import { TRIAL } from "../../common/trial.js";
import type { Purpose } from "../../runner/task/episodes.js";

type Settings = Readonly<Record<string, unknown>>;

export interface Run {
  readonly id: string;
  readonly name: string | null;
  readonly purpose: Purpose;
  readonly settings: Settings;
}

/** By id. */
export type Runs = ReadonlyMap<string, Run>;

export interface FilterOptions {
  readonly run: readonly string[];
  readonly purpose: Purpose | "all" | undefined;
  readonly outcome?: readonly string[];
  readonly min_reward?: number | undefined;
  readonly max_reward?: number | undefined;
}

/** Gives the reason to leave an episode out, in words that follow "Left out 3", or null. */
type Filter = (episode: {
  readonly run_id: string | null;
  readonly purpose: string;
  readonly outcome: string | null;
  readonly reward: number | null;
}) => string | null;

/** Of a run's settings, or of the metadata of a session that has no run. */
export const purposeOf = ({ purpose }: Settings): Purpose => (purpose === "eval" ? purpose : "train");

function unknownRun(given: string, runs: Runs): InputError {
  const lines = [...runs.values()].map(({ id, name, purpose, settings }) =>
    ["", id, name, settings.model, purpose].filter((part) => part != null).join("  "),
  );
  const known = lines.length > 0 ? `Its runs are:\n${lines.join("\n")}` : "It has no runs.";
  return new InputError(`--run: the store has no run with the id or name "${given}". ${known}`);
}

/** A name can be that of several runs, since another model or agent starts a new one. */
export function runsCalled(given: string, runs: Runs): string[] {
  const ids = runs.has(given) ? [given] : [...runs].filter(([, { name }]) => name === given).map(([id]) => id);
  if (ids.length === 0) throw unknownRun(given, runs);
  return ids;
}

export function buildFilter(config: FilterOptions, runs: Runs): Filter {
  const { outcome: outcomes = [], min_reward: least, max_reward: most, purpose: wanted } = config;
  if (least !== undefined && most !== undefined && least > most)
    throw new InputError(`--min-reward ${least} is more than --max-reward ${most}`);
  const named = config.run.map((given) => runsCalled(given, runs));
  const chosen = new Set<string | null>(named.flat());
  // A name that a training run shares does not ask for the evaluation run.
  const isEval = (id: string): boolean => runs.get(id)?.purpose === "eval";
  const chosenEval = new Set<string | null>(named.filter((ids) => ids.every(isEval)).flat());

  return ({ run_id: runId, purpose, outcome, reward }) => {
    if (purpose === TRIAL) return "that rollcage check played as a trial";
    if (chosen.size > 0 && !chosen.has(runId)) return "by --run";
    if (wanted === undefined) {
      if (purpose === "eval" && !chosenEval.has(runId)) return "for evaluation, which --purpose eval or all includes";
    } else if (wanted !== "all" && purpose !== wanted) return "by --purpose";
    if (outcomes.length > 0 && !outcomes.some((each) => each === outcome)) return "by --outcome";
    if (least !== undefined && (reward === null || reward < least)) return "by --min-reward";
    if (most !== undefined && (reward === null || reward > most)) return "by --max-reward";
    return null;
  };
}
