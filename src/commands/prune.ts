import { InputError } from "../../common/errors.js";
import type { Context } from "../app/context.js";
import { runsCalled } from "../export/filter.js";
import { planPrune, type Unit } from "../records/prune-plan.js";
import { PrunedStores } from "../records/prune-stores.js";
import { StoreReader } from "../records/store-reader.js";
import type { Config } from "../settings/commands.js";
import type { Guard } from "../settings/stores.js";

type Runs = ReturnType<StoreReader["runs"]>;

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
  const reader = new StoreReader(...stores);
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
    const groups = own.flatMap(({ group }) => group ?? []);
    const episodes = new Set(groups.flatMap(({ attempts }) => attempts.map(({ episodeId }) => episodeId)));
    const sessions = own.reduce((sum, { sessionIds }) => sum + sessionIds.length, 0);
    return { id, name: id && runs.get(id)?.name, groups: groups.length, episodes: episodes.size, sessions };
  });
}

export async function prune(config: Config<"prune">, { cleanup, cancel }: Context): Promise<Pruned> {
  const { older_than: ageMs, also } = config;
  if (ageMs === undefined && config.run.length === 0) throw new InputError("--older-than or --run is needed");
  if (ageMs === undefined && also.includes("open"))
    throw new InputError("--also open needs --older-than, since only age tells an abandoned session from a live one");
  const runs = readRuns(config.store);
  const runIds = config.run.flatMap((given) => runsCalled(given, runs));
  const stores = new PrunedStores(config.store, config.delete ? "alone" : "read", cleanup);
  const [contents, bytesBefore] = [stores.contents(), stores.bytes];
  const changedBefore = ageMs === undefined ? Number.POSITIVE_INFINITY : Date.now() - ageMs;
  const { doomed, kept } = planPrune(contents, { changedBefore, runIds, also });

  if (config.delete) await stores.remove(doomed, contents, cancel);
  const failures = config.delete ? stores.compact() : [];
  return { runs: byRun(doomed, runs), kept, bytesBefore, bytesAfter: stores.bytes, failures };
}
