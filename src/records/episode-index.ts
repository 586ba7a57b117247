// Every episode's summary, in memory. Each refresh reads only the rows that are new.
import type { Version } from "../../common/api.js";
import type { SessionSummary } from "../../common/session-summary.js";
import { sessionSummary } from "../../gateway/store/summary.js";
import { LOST } from "../../runner/ledger/ledger.js";
import type { Run } from "./filter.js";
import type { Joined, SessionHead } from "./join.js";
import { runSetups, sessionSetup } from "./setup.js";
import { Stores } from "./stores.js";
import type { EpisodeSummary } from "./summary.js";

/** Turns are read only for a session that was finalized, and has no summary in its store. */
function callsOf(source: Joined, stores: Stores): SessionSummary | null {
  if (!source.session?.endedAt) return null;
  return source.session.calls ?? stores.read(source).inSession(sessionSummary) ?? null;
}

function withNoRunner(source: Joined, session: SessionHead, calls: SessionSummary | null): EpisodeSummary {
  const { id, endedAt } = session;
  return {
    key: id,
    source,
    episodeId: null,
    attempt: null,
    sessionId: id,
    taskId: session.taskId,
    groupId: source.groupName ?? session.groupId,
    runId: null,
    purpose: session.purpose,
    replaced: source.standing === "replaced",
    isFork: Boolean(calls?.inheritedTokens),
    outcome: endedAt === null ? null : (calls?.fault?.code ?? "finalized"),
    reward: endedAt === null || calls?.fault ? null : session.reward,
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

const startOf = ({ attempt, session }: Joined): number => (attempt ?? session)?.startedAt ?? 0;

export function summarise(stores: Stores, joined: readonly Joined[], runs = stores.runs()): EpisodeSummary[] {
  const setups = new Map([...runs].map(([id, run]) => [id, runSetups(run)]));
  const latestVersions = new Map<string, Version>();
  const counted = joined.filter(({ standing }) => standing !== "trial" && standing !== "pruned");
  return counted
    .sort((a, b) => startOf(a) - startOf(b))
    .map((source) => {
      const { attempt, session } = source;
      const calls = callsOf(source, stores);
      if (!attempt) return withNoRunner(source, session as SessionHead, calls);
      const { episodeId, runId, reward, startedAt } = attempt;
      // As the next runner will record it.
      const { outcome, detail } = attempt.isAbandoned ? LOST : attempt;
      const version = calls?.version ?? (reward === null ? latestVersions.get(runId) : null) ?? null;
      if (version !== null) latestVersions.set(runId, version);
      return {
        // Two runners can give one id to two episodes, while a copy of a store has the start time too.
        key: `${episodeId}.${attempt.attempt}.${startedAt.toString(36)}`,
        source,
        episodeId,
        attempt: attempt.attempt,
        sessionId: attempt.sessionId,
        taskId: attempt.taskId,
        groupId: source.groupName ?? attempt.groupId,
        runId,
        purpose: runs.get(runId)?.purpose ?? "train",
        replaced: source.standing === "replaced",
        isFork: attempt.isFork,
        outcome,
        reward,
        detail,
        startedAt,
        endedAt: attempt.endedAt,
        stageMs: attempt.stageMs,
        rows: attempt.rows,
        version,
        calls,
        setup: setups.get(runId)?.(session?.setup) ?? sessionSetup({}),
        grader: attempt.grader,
        task: attempt.task,
      };
    });
}

/** Follows stores while they are written to. */
export class EpisodeIndex {
  readonly stores: Stores;
  /** Every attempt, running and replaced ones too, and every session with no runner. Earliest first. */
  summaries: readonly EpisodeSummary[] = [];
  runs: ReadonlyMap<string, Run> = new Map();

  constructor(folders: readonly string[]) {
    this.stores = new Stores(folders);
    try {
      this.refresh();
      this.stores.checkWhole();
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** Reads what is new. If there was any, it gives true, and `summaries` is a new list. */
  refresh(): boolean {
    const { stores } = this;
    stores.openNewFiles();
    if (!stores.refresh()) return false;
    this.runs = stores.runs();
    this.summaries = summarise(stores, stores.everything(), this.runs);
    return true;
  }

  close(): void {
    this.stores.close();
  }
}
