import { join } from "node:path";
import { rewardOf } from "../../common/api.js";
import type { SessionSummary } from "../../common/session-summary.js";
import { isTrial } from "../../common/trial.js";
import { MIGRATIONS } from "../../gateway/store/schema.js";
import { SESSIONS_FILE, type SessionSettings, SessionStore } from "../../gateway/store/store.js";
import { sessionSummary } from "../../gateway/store/summary.js";
import type { EpisodeFacts, Setup } from "./facts.js";
import { RowFeed } from "./row-feed.js";
import { sessionSetup } from "./setup.js";
import { purposeOf } from "./store-reader.js";

export interface SessionFacts
  extends Pick<EpisodeFacts, "taskId" | "groupId" | "purpose" | "reward" | "startedAt" | "endedAt" | "calls"> {
  readonly id: string;
  readonly folder: string;
  /** What a runner put in its metadata. */
  readonly opener: string;
  readonly setup: Setup;
}

interface Row {
  place: number;
  id: string;
  settings: string;
  rewardInfo: string | null;
  startedAt: number;
  endedAt: number | null;
  summary: string | null;
}

const SELECT = `SELECT s.rowid AS place, id, settings, reward_info AS rewardInfo, created_at AS startedAt,
  finalized_at AS endedAt, summary FROM sessions s LEFT JOIN summaries ON session_id = id`;

const textOf = (value: unknown): string | null =>
  typeof value === "string" || typeof value === "number" ? String(value) : null;

export const openerOf = (episodeId: unknown, attempt: unknown): string => `${textOf(episodeId)} ${textOf(attempt)}`;

/** Follows the sessions of one store. */
export class SessionFeed {
  private readonly feed: RowFeed<Row>;
  private turns: SessionStore | undefined;

  constructor(private readonly folder: string) {
    this.feed = new RowFeed(join(folder, SESSIONS_FILE), MIGRATIONS, {
      select: SELECT,
      place: "s.rowid",
      open: "finalized_at IS NULL",
      isOpen: ({ endedAt }) => endedAt === null,
    });
  }

  /** Those that have begun or ended since the last call, but for trials. */
  *news(): Generator<SessionFacts> {
    for (const { id, startedAt, endedAt, summary, ...row } of this.feed.news()) {
      const settings: SessionSettings = JSON.parse(row.settings);
      const { metadata } = settings;
      if (isTrial(metadata)) continue;
      yield {
        id,
        folder: this.folder,
        opener: openerOf(metadata.episode_id, metadata.attempt),
        taskId: textOf(metadata.task_id),
        groupId: textOf(metadata.group_id),
        purpose: purposeOf(metadata),
        reward: rewardOf(JSON.parse(row.rewardInfo ?? "null")),
        startedAt,
        endedAt,
        calls: endedAt === null ? null : summary ? JSON.parse(summary) : this.summarise(id),
        setup: sessionSetup(settings),
      };
    }
  }

  close(): void {
    this.feed.close();
    this.turns?.close();
  }

  /** For a session that an older release finalized. */
  private summarise(id: string): SessionSummary | null {
    this.turns ??= new SessionStore(this.folder, "read");
    const session = this.turns.session(id);
    return session ? sessionSummary(this.turns, session) : null;
  }
}
