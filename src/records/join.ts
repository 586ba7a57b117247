// Joins attempts to their sessions.
import type { Version } from "../../common/api.js";
import type { AttemptFacts } from "./attempt-feed.js";
import type { EpisodeFacts, RunFacts } from "./facts.js";
import { openerOf, type SessionFacts } from "./session-feed.js";
import { runSetups, sessionSetup } from "./setup.js";

function withNoRunner(session: SessionFacts): EpisodeFacts {
  const { id, calls, endedAt } = session;
  return {
    key: id,
    episodeId: null,
    attempt: null,
    sessionId: id,
    taskId: session.taskId,
    groupId: session.groupId,
    runId: null,
    purpose: session.purpose,
    ledgerFolder: null,
    sessionFolder: session.folder,
    replaced: false,
    outcome: endedAt === null ? null : (calls?.fault?.code ?? "finalized"),
    reward: endedAt === null ? null : session.reward,
    detail: calls?.fault?.message.slice(0, 200) ?? null,
    startedAt: session.startedAt,
    endedAt,
    stageMs: {},
    rows: calls?.rows ?? 0,
    version: calls?.version ?? null,
    calls,
    setup: session.setup,
    grader: null,
    task: null,
  };
}

/**
 * Earliest first. `replaced` has the keys of the attempts that a later one follows, and `pruned` the ids of the sessions
 * whose episodes are gone.
 */
export function joinFacts(
  attempts: Iterable<AttemptFacts>,
  sessions: ReadonlyMap<string, SessionFacts>,
  runs: ReadonlyMap<string, RunFacts>,
  replaced: ReadonlySet<string>,
  pruned: ReadonlySet<string>,
): EpisodeFacts[] {
  const setups = new Map([...runs].map(([id, run]) => [id, runSetups(run)]));
  const latestVersions = new Map<string, Version>();
  const claimed = new Set<SessionFacts | undefined>();
  // A runner notes a session's id only after it has opened it, and can die before that.
  const unnoted = new Set<string>();
  const byStart = (a: { startedAt: number }, b: { startedAt: number }): number => a.startedAt - b.startedAt;

  const facts = [...attempts].sort(byStart).map((each): EpisodeFacts => {
    const { key, runId, sessionId, reward } = each;
    const session = sessionId === null ? undefined : sessions.get(sessionId);
    claimed.add(session);
    if (sessionId === null) unnoted.add(openerOf(each.episodeId, each.attempt));
    const calls = session?.calls ?? null;
    const version = calls?.version ?? (reward === null ? latestVersions.get(runId) : null) ?? null;
    if (version !== null) latestVersions.set(runId, version);
    return {
      key,
      episodeId: each.episodeId,
      attempt: each.attempt,
      sessionId,
      taskId: each.taskId,
      groupId: each.groupId,
      runId,
      purpose: runs.get(runId)?.purpose ?? "train",
      ledgerFolder: each.folder,
      sessionFolder: session?.folder ?? null,
      replaced: replaced.has(key),
      outcome: each.outcome,
      reward,
      detail: each.detail,
      startedAt: each.startedAt,
      endedAt: each.endedAt,
      stageMs: each.stageMs,
      rows: each.rows,
      version,
      calls,
      setup: setups.get(runId)?.(session?.setup) ?? sessionSetup({}),
      grader: each.grader,
      task: each.task,
    };
  });
  for (const session of sessions.values())
    if (!claimed.has(session) && !unnoted.has(session.opener) && !pruned.has(session.id))
      facts.push(withNoRunner(session));
  return facts.sort(byStart);
}
