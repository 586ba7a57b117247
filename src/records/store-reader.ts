// Joins runners' ledgers and gateways' sessions into the episodes that `export` writes and `audit` checks.

import { type Conversation, rewardOf } from "../../common/api.js";
import { once } from "../../common/async.js";
import { InputError } from "../../common/errors.js";
import { isTrial, TRIAL } from "../../common/trial.js";
import { sessionResult } from "../../gateway/store/reports.js";
import { SESSIONS_FILE, type SessionRecord } from "../../gateway/store/store.js";
import { chainsOf, mainConversation, type Transcript, transcriptOf } from "../../gateway/store/transcripts.js";
import type { Turn } from "../../gateway/turn/types.js";
import type { AttemptOutputs, AttemptRecord } from "../../runner/ledger/ledger.js";
import type { Changes } from "../../sidecar/link/protocol.js";
import type { EpisodeHeader, ExportedEpisode } from "../export/episode.js";
import { guardReading, storeFolders, unlessPruning } from "./folders.js";
import { type LedgerEntry, Ledgers } from "./ledgers.js";
import { type HeldSession, SessionStores } from "./session-stores.js";

type RunSettings = Readonly<Record<string, unknown>>;

export interface StoredEpisode {
  readonly header: EpisodeHeader;
  /** Built on first use, which must come before the reader is closed. */
  readonly exported: ExportedEpisode;
  readonly run: RunSettings | undefined;
  /** Undefined when there is none, or none of the stores holds it. */
  readonly session: SessionRecord | undefined;
  /** The turns behind its rows, or null when none of the stores holds them. */
  turns(): Turn[] | null;
  /** The messages behind its rows, or null when none of the stores holds them. */
  transcripts(): Transcript[] | null;
  outputs(): AttemptOutputs | undefined;
  /** What the agent changed, or null when that was not kept. */
  changes(): Changes | null;
}

/** Of a run's settings, or of the metadata of a session that has no run. */
export const purposeOf = ({ purpose }: RunSettings): "train" | "eval" => (purpose === "eval" ? purpose : "train");

export function nameOf({ episode_id, task_id, session_id }: EpisodeHeader): string {
  return episode_id ? `episode ${episode_id} (${task_id})` : `session ${session_id}`;
}

/** Reads stores as one, also while they are written to. An episode that several of them hold comes once. */
export class StoreReader {
  /** Episodes that are still running and sessions that are still open, which `episodes` has passed over. */
  unfinished = 0;
  private readonly sessions = new SessionStores();
  private readonly ledgers = new Ledgers();
  private knownRuns = new Map<string, RunSettings>();
  private readonly checkWhole: () => void;

  constructor(...folders: string[]) {
    this.checkWhole = guardReading(folders);
    for (const { path, hasSessions, hasLedger } of storeFolders(folders))
      unlessPruning(path, () => {
        if (hasSessions) this.sessions.add(path);
        if (hasLedger) this.ledgers.add(path);
      });
  }

  /** How many of the episodes so far have the id of another, since separate runners gave them the same one. */
  get namesakes(): number {
    return this.ledgers.namesakes;
  }

  /** Each run's settings, by its id. */
  runs(): ReadonlyMap<string, RunSettings> {
    this.knownRuns = this.ledgers.runs();
    return this.knownRuns;
  }

  /** Each episode's last attempt, then the finalized sessions that no runner of these stores opened. */
  *episodes(): Generator<StoredEpisode> {
    for (const entry of this.ledgers.lastAttempts()) {
      if (entry.attempt.outcome === null) this.unfinished++;
      else yield this.join(entry, this.sessions.of(entry.attempt));
    }
    for (const held of this.sessions.all()) {
      const { id, settings, finalized } = held.session;
      if (this.ledgers.claims(id, settings.metadata)) continue;
      if (finalized) yield this.join(undefined, held);
      else this.unfinished++;
    }
    this.checkWhole();
  }

  /** What a grader reads, or undefined when none of the stores holds the attempt's session. */
  conversation(attempt: AttemptRecord): Conversation | undefined {
    const held = this.sessions.of(attempt);
    return held && mainConversation(held.store, held.session);
  }

  close(): void {
    this.sessions.close();
    this.ledgers.close();
  }

  private join(entry: LedgerEntry | undefined, held: HeldSession | undefined): StoredEpisode {
    this.checkWhole();
    const { ledger, attempt } = entry ?? {};
    const { store: sessions, session } = held ?? {};
    // A run can have begun since the runs were last read.
    const run = attempt && (this.knownRuns.get(attempt.runId) ?? this.runs().get(attempt.runId));
    const posted = session?.rewardInfo ?? null;
    const metadata = session?.settings.metadata ?? {};
    const header: EpisodeHeader = {
      episode_id: attempt?.episodeId ?? null,
      group_id: attempt?.groupId ?? null,
      task_id: attempt?.taskId ?? null,
      outcome: attempt?.outcome ?? null,
      // The ledger wins: a runner can post a reward, and then die before it records the episode.
      reward: attempt ? attempt.reward : rewardOf(posted),
      reward_info: attempt ? attempt.rewardInfo : posted,
      run_id: attempt?.runId ?? null,
      purpose: isTrial(metadata) ? TRIAL : purposeOf(run ?? metadata),
      attempt: attempt?.attempt ?? null,
      session_id: attempt?.sessionId ?? session?.id ?? null,
    };
    const outputs = (): AttemptOutputs | undefined => attempt && ledger?.outputs(attempt);
    const exported = once((): ExportedEpisode => {
      const result = sessions && session ? sessionResult(sessions, session) : outputs()?.session;
      if (!result && attempt?.rowCount)
        throw new InputError(`--store: the session of episode ${attempt.episodeId} is missing from ${SESSIONS_FILE}`);
      return {
        ...header,
        has_tokens: result?.has_tokens ?? null,
        conversations: result?.conversations,
        trajectories: result?.trajectories ?? [],
        excluded: result?.excluded ?? [],
      };
    });
    return {
      header,
      get exported() {
        return exported();
      },
      run,
      session,
      turns: () => (sessions && session ? sessions.turns(session.id) : null),
      transcripts: once(() =>
        sessions && session
          ? chainsOf(sessions, session).map((chain) => transcriptOf(sessions, session.id, chain))
          : null,
      ),
      outputs,
      changes: () => (attempt && ledger?.submissions().find(attempt)?.changes) ?? null,
    };
  }
}
