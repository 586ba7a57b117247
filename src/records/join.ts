// What an episode is. Every reader of the stores asks `join`, so that they cannot disagree. It is pure.
import { groupBy } from "../../common/group-by.js";
import type { SessionSummary } from "../../common/session-summary.js";
import { episodeIdOf, type Purpose } from "../../runner/task/episodes.js";
import type { Setup } from "./setup.js";

/** The small part of an attempt, as the ledger in `folder` has it. Times are Unix milliseconds. */
export interface AttemptHead {
  readonly folder: string;
  readonly episodeId: string;
  readonly attempt: number;
  readonly runId: string;
  readonly groupId: string;
  readonly taskId: string;
  readonly isFork: boolean;
  /** Null for the gateway that shares the folder. */
  readonly gateway: string | null;
  readonly sessionId: string | null;
  /** Null while it runs. */
  readonly outcome: string | null;
  /** It has no outcome, and the process that wrote its ledger is gone. Only a reader that refreshes finds that out. */
  readonly isAbandoned: boolean;
  readonly reward: number | null;
  /** The start of the outcome's explanation. */
  readonly detail: string | null;
  readonly startedAt: number;
  readonly endedAt: number | null;
  /** When it began, ended or was last graded again. */
  readonly changedAt: number;
  readonly stageMs: Readonly<Partial<Record<"setup" | "agent" | "grading", number>>>;
  readonly rows: number;
  /** Hashes of the task's own grader, and of its prompt, files and setup. Null before grading. */
  readonly grader: string | null;
  readonly task: string | null;
}

/** The small part of a session, as the gateway's store in `folder` has it. */
export interface SessionHead {
  readonly folder: string;
  readonly id: string;
  /** From here to `isTrial`, what its metadata says. A runner sets the first two, and any other client can too. */
  readonly episodeId: unknown;
  readonly attempt: unknown;
  readonly taskId: string | null;
  readonly groupId: string | null;
  readonly purpose: Purpose;
  readonly isTrial: boolean;
  readonly reward: number | null;
  readonly startedAt: number;
  /** Null until it is finalized. */
  readonly endedAt: number | null;
  /** When it was opened, last called or finalized. */
  readonly changedAt: number;
  /** Stored just after it is finalized, unless its gateway dies first. */
  readonly calls: SessionSummary | null;
  readonly setup: Setup;
}

/** An attempt with its session, or a session that no attempt in these stores opened. */
export interface Joined {
  /**
   * Only what has `ended` is training data. A later attempt follows one that is `replaced`. A `trial` was played by
   * `rollcage check`. A `pruned` session has lost its episode, and waits for the next prune.
   */
  readonly standing: "ended" | "unfinished" | "replaced" | "trial" | "pruned";
  readonly attempt: AttemptHead | undefined;
  /** The one to read its turns from, if the stores hold all of it. */
  readonly session: SessionHead | undefined;
  /** Each session of its own that the stores hold. */
  readonly owned: readonly SessionHead[];
  /** In place of its group's id, where several runners have a group with that id. */
  readonly groupName?: string;
}

/** The group and task that it is exported under. A runner's session has none without its ledger, which alone knows who counts. */
export function placeOf({ attempt, session, groupName }: Joined): Pick<SessionHead, "groupId" | "taskId"> {
  const place = attempt ?? (session && !isRunners(session) ? session : { groupId: null, taskId: null });
  return groupName === undefined ? place : { groupId: groupName, taskId: place.taskId };
}

/** Ids follow from settings, so two runners can give one id to two episodes. Only copies also share their start. */
export const isCopy = (a: AttemptHead | undefined, b: AttemptHead | undefined): boolean =>
  a?.attempt === b?.attempt &&
  a?.startedAt === b?.startedAt &&
  (!a?.sessionId || !b?.sessionId || a.sessionId === b.sessionId);

/** A copy of a store has no writer, though the original may. */
const progressOf = ({ outcome, isAbandoned }: AttemptHead): number => (outcome === null ? Number(!isAbandoned) : 2);

function latestFirst(some: readonly AttemptHead[], others: readonly AttemptHead[]): number {
  const [a, b] = [some.at(-1), others.at(-1)] as [AttemptHead, AttemptHead];
  return b.attempt - a.attempt || b.changedAt - a.changedAt || progressOf(b) - progressOf(a);
}

/** Takes the attempts under one id, and gives each episode's. The last is that of the ledger which got furthest. */
function episodesAmong(attempts: readonly AttemptHead[]): AttemptHead[][] {
  const episodes: AttemptHead[][] = [];
  for (const copy of [...groupBy(attempts, ({ folder }) => folder).values()].sort(latestFirst)) {
    const known = episodes.find(([first]) => isCopy(first, copy[0]));
    if (known) known.splice(-1, 0, ...copy.filter((each) => !known.some((other) => isCopy(each, other))));
    else episodes.push(copy);
  }
  return episodes;
}

const fullestFirst = (a: SessionHead, b: SessionHead): number =>
  Number(b.calls !== null) - Number(a.calls !== null) ||
  Number(b.endedAt !== null) - Number(a.endedAt !== null) ||
  b.changedAt - a.changedAt;

/** Its metadata has all that a runner puts there. A harness can use the same keys, as for the nth sample of a task. */
export function isRunners({ episodeId, attempt, groupId, taskId }: SessionHead): boolean {
  if (typeof episodeId !== "string" || typeof attempt !== "number" || !groupId || taskId === null) return false;
  return episodeId === episodeIdOf(groupId, Number(episodeId.slice(groupId.length + 1)));
}

/** The sessions that a later attempt follows, for want of a ledger that says so. */
function replacedAmong(sessions: readonly SessionHead[]): Set<SessionHead> {
  const replaced = new Set<SessionHead>();
  for (const ofEpisode of groupBy(sessions.filter(isRunners), ({ episodeId }) => episodeId).values())
    for (const later of ofEpisode.sort((a, b) => Number(a.attempt) - Number(b.attempt))) {
      const earlier = ofEpisode.filter((each) => Number(each.attempt) < Number(later.attempt) && !replaced.has(each));
      // Two runners can give one id to two episodes, so an attempt replaces only one: the likeliest to be run again.
      const followed = earlier.findLast(({ reward }) => reward === null) ?? earlier.at(-1);
      if (followed) replaced.add(followed);
    }
  return replaced;
}

/**
 * Gives each attempt once, and then each session that none of them opened. Some stores can be copies of others, taken
 * at any time. A ledger's attempts must come in the order that they began. The result holds for any part of the stores
 * that has all the attempts and sessions under its episode ids, so a reader can take one episode at a time.
 */
export function join(
  attempts: Iterable<AttemptHead>,
  sessions: Iterable<SessionHead>,
  wasPruned: (sessionId: string) => boolean,
): Joined[] {
  const held = new Map<string, SessionHead>();
  for (const session of sessions) {
    const copy = held.get(session.id);
    if (!copy || fullestFirst(session, copy) < 0) held.set(session.id, session);
  }
  const byEpisode = groupBy(held.values(), ({ episodeId }) => episodeId);

  function ownedBy({ episodeId, attempt, sessionId }: AttemptHead): SessionHead[] {
    if (sessionId !== null) return [held.get(sessionId)].filter((session) => session !== undefined);
    // A runner can die, or lose the reply, before it notes the session's id. The agent never got such a session.
    return (byEpisode.get(episodeId) ?? []).filter((each) => each.attempt === attempt && !wasPruned(each.id));
  }

  function withSession(attempt: AttemptHead, isLast: boolean): Joined {
    const owned = ownedBy(attempt);
    // The ledger has rows from the session's end, so a session that is open is an earlier copy, which can lack turns.
    const isEarlyCopy = attempt.gateway !== null && attempt.rows > 0 && owned[0]?.endedAt === null;
    const session = attempt.sessionId === null || isEarlyCopy ? undefined : owned[0];
    const progress = attempt.outcome === null ? "unfinished" : "ended";
    return { standing: session?.isTrial ? "trial" : isLast ? progress : "replaced", attempt, session, owned };
  }

  function alone(session: SessionHead, isReplaced: boolean): Joined {
    const progress = isReplaced ? "replaced" : session.endedAt === null ? "unfinished" : "ended";
    const standing = wasPruned(session.id) ? "pruned" : session.isTrial ? "trial" : progress;
    return { standing, attempt: undefined, session, owned: [session] };
  }

  const joined = [...groupBy(attempts, ({ episodeId }) => episodeId).values()]
    .flatMap(episodesAmong)
    .flatMap((episode) => episode.map((attempt) => withSession(attempt, attempt === episode.at(-1))));
  const claimed = new Set(joined.flatMap(({ owned }) => owned));
  const others = [...held.values()].filter((session) => !claimed.has(session));
  const replaced = replacedAmong(others);
  return joined.concat(others.map((session) => alone(session, replaced.has(session))));
}
