// Joins the runner's ledger and the gateway's sessions into the episodes that `export` writes and `audit` checks.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { sessionResult } from "../gateway/store/reports.js";
import { SESSIONS_FILE, type SessionRecord, SessionStore } from "../gateway/store/store.js";
import type { Turn } from "../gateway/types.js";
import { type AttemptOutputs, type AttemptRecord, LEDGER_FILE, Ledger } from "../runner/ledger.js";
import type { SessionResult } from "./shared/api.js";
import { InputError } from "./shared/errors.js";

export interface ExportedEpisode
  extends Pick<SessionResult, "reward" | "reward_info" | "trajectories" | "conversations" | "excluded"> {
  /** Null when the episode got no session. */
  readonly has_tokens: boolean | null;
  readonly episode_id: string | null;
  readonly group_id: string | null;
  readonly task_id: string | null;
  readonly outcome: string | null;
  readonly run_id: string | null;
  readonly attempt: number | null;
  readonly session_id: string | null;
}

export interface StoredEpisode {
  readonly exported: ExportedEpisode;
  /** The turns behind its rows, or null when this store does not hold them. */
  turns(): Turn[] | null;
  outputs(): AttemptOutputs | undefined;
}

/** Reads a store, also while a run writes to it. */
export class StoreReader {
  /** Episodes that are still running and sessions that are still open, which `episodes` has passed over. */
  unfinished = 0;
  private readonly sessions: SessionStore | undefined;
  private readonly ledger: Ledger | undefined;

  constructor(folder: string) {
    const has = (file: string): boolean => existsSync(join(folder, file));
    if (!has(SESSIONS_FILE) && !has(LEDGER_FILE)) throw new InputError(`--store: ${folder} is not a Rollcage store`);
    this.sessions = has(SESSIONS_FILE) ? new SessionStore(folder, "read") : undefined;
    this.ledger = has(LEDGER_FILE) ? new Ledger(folder, "read") : undefined;
  }

  /** Each episode's last attempt, then the finalized sessions that no runner of this store opened. */
  *episodes(): Generator<StoredEpisode> {
    for (const attempt of this.ledger?.lastAttempts() ?? []) {
      if (attempt.outcome === null) this.unfinished++;
      else yield this.join(attempt, this.sessions?.session(attempt.sessionId ?? ""));
    }
    for (const session of this.sessions?.sessions() ?? []) {
      const { episode_id: episodeId } = session.settings.metadata;
      if (typeof episodeId === "string" && this.ledger?.lastAttempt(episodeId)) continue;
      if (session.finalized) yield this.join(undefined, session);
      else this.unfinished++;
    }
  }

  close(): void {
    this.sessions?.close();
    this.ledger?.close();
  }

  private join(attempt: AttemptRecord | undefined, session: SessionRecord | undefined): StoredEpisode {
    const { sessions, ledger } = this;
    const outputs = (): AttemptOutputs | undefined => attempt && ledger?.outputs(attempt);
    const result = sessions && session ? sessionResult(sessions, session) : outputs()?.session;
    if (!result && attempt?.rowCount)
      throw new InputError(`--store: the session of episode ${attempt.episodeId} is missing from ${SESSIONS_FILE}`);
    return {
      exported: {
        episode_id: attempt?.episodeId ?? null,
        group_id: attempt?.groupId ?? null,
        task_id: attempt?.taskId ?? null,
        outcome: attempt?.outcome ?? null,
        // The ledger wins: a runner can post a reward, and then die before it records the episode.
        reward: attempt ? attempt.reward : (result?.reward ?? null),
        reward_info: attempt ? attempt.rewardInfo : (result?.reward_info ?? null),
        has_tokens: result?.has_tokens ?? null,
        conversations: result?.conversations,
        trajectories: result?.trajectories ?? [],
        excluded: result?.excluded ?? [],
        run_id: attempt?.runId ?? null,
        attempt: attempt?.attempt ?? null,
        session_id: attempt?.sessionId ?? session?.id ?? null,
      },
      turns: () => (sessions && session ? sessions.turns(session.id) : null),
      outputs,
    };
  }
}
