// What `prune` deletes, and how. A group goes whole or not at all, since its episodes share a baseline.
import { statSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { InputError } from "../../common/errors.js";
import { groupBy } from "../../common/group-by.js";
import type { GroupHead } from "../../runner/ledger/groups.js";
import { type Joined, placeOf } from "./join.js";
import type { LedgerFile } from "./ledger-file.js";
import { Stores, storeFolders } from "./stores.js";

/** Why something that was chosen stays, unless `--also` names that reason. */
export type Guard = "open" | "unacknowledged" | "partial";

export interface Choice {
  /** Unix milliseconds. */
  readonly changedBefore: number;
  /** Empty for any run, and for what belongs to none. */
  readonly runIds: readonly string[];
  readonly also: readonly string[];
}

/** A group with its sessions, or a session that no group has. */
export interface Unit {
  readonly groupId: string | undefined;
  readonly episodeIds: readonly string[];
  /** Also those that none of the stores holds. */
  readonly sessionIds: readonly string[];
  /** That of a group's latest attempt. */
  readonly runId: string | undefined;
  readonly changedAt: number;
  readonly guards: readonly Guard[];
}

export interface Plan {
  readonly doomed: readonly Unit[];
  /** For each chosen unit that stays, the first reason. */
  readonly kept: readonly Guard[];
  /** The sessions to delete from these stores, with those that an earlier prune left behind. */
  readonly sessionIds: readonly string[];
}

/** Small commits, so that the log needs little room on a disk that is nearly full. */
const PER_COMMIT = 100;
const LISTED = "IN (SELECT value FROM json_each(?))";

const guardsOf = (applies: Partial<Record<Guard, boolean>>): Guard[] =>
  (Object.keys(applies) as Guard[]).filter((guard) => applies[guard]);

/** `submitted` is there for a trainer's group. */
function groupUnit(groupId: string, members: readonly Joined[], submitted: GroupHead | undefined): Unit {
  const attempts = members.flatMap(({ attempt }) => attempt ?? []).sort((a, b) => a.startedAt - b.startedAt);
  const guests = members.flatMap(({ attempt, owned }) => (attempt ? [] : owned));
  const latest = (at: number, { changedAt }: { changedAt: number }): number => Math.max(at, changedAt);
  return {
    groupId,
    episodeIds: [...new Set(attempts.map(({ episodeId }) => episodeId))],
    sessionIds: members.flatMap(({ attempt, owned }) => attempt?.sessionId ?? owned.map(({ id }) => id)),
    runId: attempts.at(-1)?.runId,
    changedAt: [...attempts, ...guests].reduce(latest, submitted?.submittedAt ?? 0),
    guards: guardsOf({
      open: attempts.some(({ outcome }) => outcome === null) || guests.some(({ endedAt }) => endedAt === null),
      unacknowledged: submitted?.state === "running" || submitted?.state === "finished",
      partial: members.some(({ attempt, owned }) => attempt?.gateway && attempt.sessionId && owned.length === 0),
    }),
  };
}

function unitsOf(everything: readonly Joined[], submitted: readonly GroupHead[]): Unit[] {
  const present = everything.filter(({ standing }) => standing !== "pruned");
  const members = groupBy(present, (each) => placeOf(each).groupId ?? undefined);
  const heads = new Map(submitted.map((head) => [head.id, head]));
  const ids = [...new Set([...members.keys(), ...heads.keys()])].filter((id) => id !== undefined);
  const sessions = (members.get(undefined) ?? []).flatMap(({ owned }) => owned);
  return [
    ...ids.map((id) => groupUnit(id, members.get(id) ?? [], heads.get(id))),
    ...sessions.map(({ id, changedAt, endedAt, episodeId, attempt }) => {
      const guards = guardsOf({ open: endedAt === null, partial: episodeId !== null && attempt !== null });
      return { groupId: undefined, episodeIds: [], sessionIds: [id], runId: undefined, changedAt, guards };
    }),
  ];
}

async function inBatches<T>(items: readonly T[], cancel: AbortSignal, work: (batch: T[]) => void): Promise<void> {
  for (let at = 0; at < items.length; at += PER_COMMIT) {
    await setImmediate(null, { signal: cancel });
    work(items.slice(at, at + PER_COMMIT));
  }
}

/** One commit. A trainer's group leaves its id behind, so that a repeated submission is still not run again. */
function removeFromLedger(ledger: LedgerFile, units: readonly Unit[]): void {
  const episodeIds = units.flatMap((unit) => unit.episodeIds);
  const groupIds = JSON.stringify(units.flatMap(({ groupId }) => groupId ?? []));
  const sessionIds = JSON.stringify(units.flatMap((unit) => unit.sessionIds));
  ledger.atomically(() => {
    ledger.deleteWhere("episode_id", episodeIds);
    ledger.sql(`DELETE FROM task_metadata WHERE group_id ${LISTED}`).run(groupIds);
    ledger.sql(`DELETE FROM group_specs WHERE id ${LISTED}`).run(groupIds);
    ledger.sql(`UPDATE groups SET state = 'cancelled' WHERE state != 'acknowledged' AND id ${LISTED}`).run(groupIds);
    ledger.sql("INSERT OR IGNORE INTO pruned_sessions SELECT value FROM json_each(?)").run(sessionIds);
  });
}

/** A runner's store and its gateways', pruned as one. */
export class Pruning extends Stores {
  private readonly ledger = [...this.ledgers.values()][0];

  constructor(folders: readonly string[], access: "read" | "alone") {
    const [runner, another] = storeFolders(folders).filter(({ hasLedger }) => hasLedger);
    if (runner && another)
      throw new InputError(`--store: ${runner.path} and ${another.path} are both runners'; prune one at a time`);
    super(folders, access);
  }

  get bytes(): number {
    const files = this.databases.flatMap((path) => [path, `${path}-wal`]);
    return files.reduce((sum, path) => sum + (statSync(path, { throwIfNoEntry: false })?.size ?? 0), 0);
  }

  plan({ changedBefore, runIds, also }: Choice): Plan {
    this.refresh();
    const everything = this.everything();
    const chosen = unitsOf(everything, this.ledger?.groups().stored() ?? []).filter(
      ({ changedAt, runId = "" }) => changedAt < changedBefore && (runIds.length === 0 || runIds.includes(runId)),
    );
    const guardOf = ({ guards }: Unit): Guard | undefined => guards.find((guard) => !also.includes(guard));
    const doomed = chosen.filter((unit) => !guardOf(unit));
    const due = new Set(doomed.flatMap((unit) => unit.sessionIds));
    const sessionIds = everything.flatMap(({ standing, owned }) =>
      owned.map(({ id }) => id).filter((id) => standing === "pruned" || due.has(id)),
    );
    return { doomed, kept: chosen.flatMap((unit) => guardOf(unit) ?? []), sessionIds };
  }

  /**
   * The ledger goes first, and notes the sessions that it lets go of. So if this is cut short, readers pass over those,
   * and the next prune takes them.
   */
  async remove({ doomed, sessionIds }: Plan, cancel: AbortSignal): Promise<void> {
    const { ledger } = this;
    if (ledger) await inBatches(doomed, cancel, (units) => removeFromLedger(ledger, units));
    await inBatches(sessionIds, cancel, (ids) => {
      for (const store of this.sessions.values())
        store.atomically(() => {
          store.deleteWhere("session_id", ids);
          store.sql(`DELETE FROM sessions WHERE id ${LISTED}`).run(JSON.stringify(ids));
        });
      ledger?.sql(`DELETE FROM pruned_sessions WHERE id ${LISTED}`).run(JSON.stringify(ids));
    });
    for (const store of this.sessions.values()) store.images.deleteUnused();
    ledger?.copies.deleteUnused();
  }

  /** Gives the failures. After one, empty runs stay, so that the same `--run` can be given again. */
  compact(): unknown[] {
    const failures: unknown[] = [];
    for (const file of [...this.sessions.values(), ...this.ledgers.values()])
      try {
        file.compact();
      } catch (error) {
        failures.push(error);
      }
    if (failures.length === 0) this.ledger?.sql("DELETE FROM runs WHERE id NOT IN (SELECT run_id FROM attempts)").run();
    return failures;
  }
}
