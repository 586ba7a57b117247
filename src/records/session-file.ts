import { rewardOf } from "../../common/api.js";
import type { Access } from "../../common/database.js";
import { isTrial } from "../../common/trial.js";
import { type SessionSettings, SessionStore } from "../../gateway/store/store.js";
import { contentParts } from "../../gateway/turn/images.js";
import { wholeReply } from "../../gateway/turn/messages.js";
import type { Message } from "../../gateway/turn/types.js";
import { purposeOf } from "./filter.js";
import type { SessionHead } from "./join.js";
import { type FeedRow, RowFeed } from "./row-feed.js";
import { sessionSetup } from "./setup.js";

interface Row extends FeedRow, Pick<SessionHead, "id" | "startedAt" | "endedAt" | "changedAt"> {
  readonly settings: string;
  readonly rewardInfo: string | null;
  readonly summary: string | null;
}

const HEADS = `SELECT s.rowid AS place, (finalized_at IS NULL) + (summary IS NULL) AS changesLeft, id, settings, summary,
    reward_info AS rewardInfo, created_at AS startedAt, finalized_at AS endedAt,
    coalesce(finalized_at, (SELECT max(ended_at) FROM (
      SELECT ended_at FROM turns WHERE session_id = id UNION ALL SELECT ended_at FROM failures WHERE session_id = id
    )), created_at) AS changedAt
  FROM sessions s LEFT JOIN summaries ON session_id = id`;

const GROUP_ID = "CAST(settings ->> '$.metadata.group_id' AS TEXT)";
const SESSION_IDS = `SELECT group_id, id FROM (SELECT coalesce(${GROUP_ID}, id) AS group_id, id, rowid AS place FROM sessions)
  ORDER BY min(place) OVER (PARTITION BY group_id), place`;
const GUEST_IDS = `SELECT ${GROUP_ID} AS group_id, id FROM sessions
  WHERE group_id IS NOT NULL AND settings ->> '$.metadata.episode_id' IS NULL ORDER BY rowid`;

const MESSAGES = "SELECT call -> '$.messages', reply FROM turns WHERE session_id = ?";

const textOf = (value: unknown): string | null =>
  typeof value === "string" || typeof value === "number" ? String(value) : null;

function withoutImages(message: Message): Message {
  const texts = contentParts(message.content).filter((part) => typeof part === "string");
  return message.role === "assistant" ? message : { ...message, content: texts.join("\n") };
}

/** A gateway's store, with the listings that readers need. */
export class SessionFile extends SessionStore {
  private readonly feed = new RowFeed(this, HEADS, (row: Row) => this.toHead(row));
  private openWhenFrozen: ReadonlySet<string> | undefined;

  constructor(
    readonly folder: string,
    access: Access,
  ) {
    super(folder, access);
  }

  /** Takes in the sessions that have begun or ended, and gives whether there were any. */
  refresh(): boolean {
    return this.feed.refresh();
  }

  /** As of the last refresh. */
  heads(): SessionHead[] {
    return [...this.feed.items.values()];
  }

  head(id: string): SessionHead | undefined {
    const row = this.sql<Row>(`${HEADS} WHERE id = ?`).get(id);
    return row && this.toHead(this.openWhenFrozen?.has(id) ? { ...row, endedAt: null, summary: null } : row);
  }

  /**
   * Earliest first, with those of a group next to each other. One with no group has its own id for that. Until `thaw`,
   * `head` shows those that are open now as open. The others no longer change.
   */
  freeze(): Iterable<[groupId: string, sessionId: string]> {
    return this.atomically(() => {
      this.openWhenFrozen = new Set(
        this.sql<string>("SELECT id FROM sessions WHERE finalized_at IS NULL").pluck().all(),
      );
      return this.listing(SESSION_IDS);
    });
  }

  thaw(): void {
    this.openWhenFrozen = undefined;
  }

  /** Those that name a group, and no episode. */
  guestIds(): Iterable<[groupId: string, sessionId: string]> {
    return this.sql<[string, string]>(GUEST_IDS).raw().iterate();
  }

  /** Each message and reply of a session once, without its images. No tokens are read. */
  messagesOf(id: string): Message[] {
    const hasMarks = this.session(id)?.settings.image_token !== undefined;
    const turns = this.sql<[string, string]>(MESSAGES).raw().all(id);
    const messages = turns.flatMap(([sent, reply]): Message[] => [...JSON.parse(sent), wholeReply(JSON.parse(reply))]);
    return hasMarks ? messages.map(withoutImages) : messages;
  }

  private toHead({ id, startedAt, endedAt, changedAt, ...row }: Row): SessionHead {
    const settings: SessionSettings = JSON.parse(row.settings);
    const { metadata } = settings;
    return {
      folder: this.folder,
      id,
      episodeId: metadata.episode_id ?? null,
      attempt: metadata.attempt ?? null,
      taskId: textOf(metadata.task_id),
      groupId: textOf(metadata.group_id),
      purpose: purposeOf(metadata),
      isTrial: isTrial(metadata),
      reward: rewardOf(JSON.parse(row.rewardInfo ?? "null")),
      startedAt,
      endedAt,
      changedAt,
      calls: JSON.parse(row.summary ?? "null"),
      setup: sessionSetup(settings),
    };
  }
}
