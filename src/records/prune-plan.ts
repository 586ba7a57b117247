// Decides what `prune` deletes. A group goes whole or not at all, since its episodes share a baseline.
import type { SessionSummary } from "../../gateway/store/pruning.js";
import { opened } from "../../runner/ledger/history.js";
import type { StoredGroup } from "../../runner/ledger/pruning.js";
import type { Guard } from "../settings/stores.js";

export interface Choice {
  /** Unix milliseconds. */
  readonly changedBefore: number;
  /** Empty for any run, and for what belongs to none. */
  readonly runIds: readonly string[];
  readonly also: readonly string[];
}

export interface Contents {
  readonly groups: readonly StoredGroup[];
  readonly sessions: readonly SessionSummary[];
  /** Sessions whose episodes an earlier prune took. */
  readonly pruned: readonly string[];
}

/** A group with its sessions, or a session that no group has. */
export interface Unit {
  readonly group: StoredGroup | undefined;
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
}

const guardsOf = (applies: Partial<Record<Guard, boolean>>): Guard[] =>
  (Object.keys(applies) as Guard[]).filter((guard) => applies[guard]);

function groupUnits({ groups, sessions }: Contents): Unit[] {
  const held = new Set(sessions.map(({ id }) => id));
  const byEpisode = new Map<unknown, SessionSummary[]>();
  for (const session of sessions)
    if (session.episodeId !== null)
      byEpisode.set(session.episodeId, [...(byEpisode.get(session.episodeId) ?? []), session]);

  return groups.map((group) => {
    const { attempts, state, changedAt } = group;
    const sessionIds = attempts.flatMap(
      (past) =>
        past.sessionId ??
        (byEpisode.get(past.episodeId) ?? [])
          .filter(({ id, attempt }) => opened(past, id, { attempt }))
          .map(({ id }) => id),
    );
    const guards = guardsOf({
      open: attempts.some(({ outcome }) => outcome === null),
      unacknowledged: state === "running" || state === "finished",
      partial: attempts.some(({ gateway, sessionId }) => gateway !== null && sessionId && !held.has(sessionId)),
    });
    return { group, sessionIds, runId: attempts.at(-1)?.runId, changedAt, guards };
  });
}

function sessionUnit({ id, changedAt, isOpen, episodeId, attempt }: SessionSummary): Unit {
  const guards = guardsOf({ open: isOpen, partial: episodeId !== null && attempt !== null });
  return { group: undefined, sessionIds: [id], runId: undefined, changedAt, guards };
}

export function planPrune(contents: Contents, { changedBefore, runIds, also }: Choice): Plan {
  const groups = groupUnits(contents);
  const claimed = new Set([...groups.flatMap(({ sessionIds }) => sessionIds), ...contents.pruned]);
  const chosen = [...groups, ...contents.sessions.filter(({ id }) => !claimed.has(id)).map(sessionUnit)].filter(
    ({ changedAt, runId = "" }) => changedAt < changedBefore && (runIds.length === 0 || runIds.includes(runId)),
  );
  const guardOf = ({ guards }: Unit): Guard | undefined => guards.find((guard) => !also.includes(guard));
  return { doomed: chosen.filter((unit) => !guardOf(unit)), kept: chosen.flatMap((unit) => guardOf(unit) ?? []) };
}
