import { InputError } from "../../common/errors.js";
import type { Context } from "../app/context.js";
import { type Runs, runsCalled } from "../records/filter.js";
import { type Guard, Pruning, type Unit } from "../records/prune.js";
import { Stores } from "../records/stores.js";
import type { Config } from "../settings/commands.js";

/** What goes of one run, or of the sessions that belong to none. */
interface PrunedRun {
  readonly id: string | undefined;
  readonly name: unknown;
  readonly groups: number;
  readonly episodes: number;
  readonly sessions: number;
}

export interface Pruned {
  readonly runs: readonly PrunedRun[];
  /** The reason for each group or session that was chosen, and stays. */
  readonly kept: readonly Guard[];
  readonly bytesBefore: number;
  readonly bytesAfter: number;
  /** Of files that could not be shrunk. */
  readonly failures: readonly unknown[];
}

function readRuns(stores: readonly string[]): Runs {
  const reader = new Stores(stores);
  try {
    return reader.runs();
  } finally {
    reader.close();
  }
}

function byRun(units: readonly Unit[], runs: Runs): PrunedRun[] {
  return [...runs.keys(), undefined].flatMap((id) => {
    const own = units.filter(({ runId }) => runId === id);
    if (own.length === 0) return [];
    const groups = own.filter(({ groupId }) => groupId !== undefined).length;
    const episodes = own.flatMap(({ episodeIds }) => episodeIds).length;
    const sessions = own.flatMap(({ sessionIds }) => sessionIds).length;
    return { id, name: id && runs.get(id)?.name, groups, episodes, sessions };
  });
}

export async function prune(config: Config<"prune">, { cleanup, cancel }: Context): Promise<Pruned> {
  const { older_than: ageMs, also } = config;
  if (ageMs === undefined && config.run.length === 0) throw new InputError("--older-than or --run is needed");
  if (ageMs === undefined && also.includes("open"))
    throw new InputError("--also open needs --older-than, since only age tells an abandoned session from a live one");
  const runs = readRuns(config.store);
  const runIds = config.run.flatMap((given) => runsCalled(given, runs));
  const stores = cleanup.own(new Pruning(config.store, config.delete ? "alone" : "read"));
  const changedBefore = ageMs === undefined ? Number.POSITIVE_INFINITY : Date.now() - ageMs;
  const [plan, bytesBefore] = [stores.plan({ changedBefore, runIds, also }), stores.bytes];

  if (config.delete) await stores.remove(plan, cancel);
  const failures = config.delete ? stores.compact() : [];
  return { runs: byRun(plan.doomed, runs), kept: plan.kept, bytesBefore, bytesAfter: stores.bytes, failures };
}
