import { InputError, messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import type { CommandContext } from "../app/context.js";
import { printTable } from "../cli/terminal.js";
import { runsCalled } from "../export/filter.js";
import { planPrune, type Unit } from "../records/prune-plan.js";
import { PrunedStores } from "../records/prune-stores.js";
import { StoreReader } from "../records/store-reader.js";
import type { Config } from "../settings/commands.js";
import { GUARDS, type Guard } from "../settings/stores.js";

type Runs = ReturnType<StoreReader["runs"]>;

const WHY_KEPT: Record<Guard, string> = {
  open: "groups or sessions that have not ended",
  unacknowledged: "groups that no trainer has acknowledged or cancelled",
  partial: "groups or sessions that lie partly in a store which no --store names",
};

const megabytes = (bytes: number): string => `${(bytes / 1e6).toFixed(1)} MB`;

function readRuns(stores: readonly string[]): Runs {
  const reader = new StoreReader(...stores);
  try {
    return reader.runs();
  } finally {
    reader.close();
  }
}

function describe(units: readonly Unit[]): string {
  const groups = units.flatMap(({ group }) => group ?? []);
  const episodes = new Set(groups.flatMap(({ attempts }) => attempts.map(({ episodeId }) => episodeId)));
  const sessions = units.reduce((sum, { sessionIds }) => sum + sessionIds.length, 0);
  return `${groups.length} groups, ${episodes.size} episodes, ${sessions} sessions`;
}

function byRun(units: readonly Unit[], runs: Runs): string[] {
  return [...runs.keys(), undefined].flatMap((id) => {
    const own = units.filter(({ runId }) => runId === id);
    const name = id && runs.get(id)?.name;
    return own.length > 0 ? `${id ? `run ${id}` : "no run"}${name ? ` (${name})` : ""}: ${describe(own)}` : [];
  });
}

function keptLines(kept: readonly Guard[]): [string, string][] {
  return GUARDS.filter((guard) => kept.includes(guard)).map((guard) => [
    "Kept",
    `${kept.filter((each) => each === guard).length} ${WHY_KEPT[guard]} (--also ${guard} takes them)`,
  ]);
}

export async function prune(config: Config<"prune">, { cleanup, cancel }: CommandContext): Promise<number> {
  const { older_than: ageMs, also } = config;
  if (ageMs === undefined && config.run.length === 0) throw new InputError("--older-than or --run is needed");
  if (ageMs === undefined && also.includes("open"))
    throw new InputError("--also open needs --older-than, since only age tells an abandoned session from a live one");
  const runs = readRuns(config.store);
  const runIds = config.run.flatMap((given) => runsCalled(given, runs));
  const stores = new PrunedStores(config.store, config.delete ? "alone" : "read", cleanup);
  const [contents, before] = [stores.contents(), stores.bytes];
  const changedBefore = ageMs === undefined ? Number.POSITIVE_INFINITY : Date.now() - ageMs;
  const { doomed, kept } = planPrune(contents, { changedBefore, runIds, also });

  if (config.delete) await stores.remove(doomed, contents, cancel);
  const failures = config.delete ? stores.compact() : [];
  printTable([
    [config.delete ? "Deleted" : "Would delete", byRun(doomed, runs).join("\n") || "nothing"],
    ...keptLines(kept),
    config.delete
      ? ["Store", `had ${megabytes(before)}, and has ${megabytes(stores.bytes)}`]
      : ["Store", `has ${megabytes(before)}, and is unchanged; --delete carries this out`],
  ]);
  for (const failure of failures)
    log.info(
      `rollcage: a file could not be shrunk: ${messageOf(failure)}. New data will reuse its space. To shrink it, make room for a copy of what stays, and prune again.`,
    );
  return failures.length > 0 ? 1 : 0;
}
