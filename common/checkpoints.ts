// Syncs and checkpoints a database's write-ahead log, which SQLite would do inside a commit, on the writer's thread.
import { closeSync, existsSync, fdatasync, openSync, realpathSync } from "node:fs";
import { open, statfs } from "node:fs/promises";
import { promisify } from "node:util";
import type Database from "better-sqlite3";
import { messageOf } from "./errors.js";
import { log } from "./log.js";
import { Thread, type WithValue } from "./thread.js";

const LOOK_MS = 200;
const MB = 2 ** 20;
/** The log is synced each time that it has grown by the first, and is begun again at the second. */
const [SYNC_BYTES, FULL_BYTES] = [4 * MB, 32 * MB];
/** With less room than this on the disk, the log is begun again at each sync. */
const AMPLE_BYTES = 4 * FULL_BYTES;
/** The thread goes round until this little was written during its last round. */
const [LITTLE_BYTES, MAX_ROUNDS] = [MB / 8, 6];

/** In pages: those in the log, and those of them that the database's file has too. */
export interface LogState {
  readonly log: number;
  readonly checkpointed: number;
}

/** Neither mode waits for a reader or a writer, or makes one wait. `NOOP` only counts. */
export const checkpoint = (db: Database.Database, mode: "NOOP" | "PASSIVE"): LogState =>
  (db.pragma(`wal_checkpoint(${mode})`) as [LogState])[0];

export class Checkpoints {
  private readonly path: string;
  private readonly pageBytes: number;
  private readonly thread: Thread<null, WithValue<LogState>>;
  private timer: NodeJS.Timeout | undefined;
  private syncedPages = 0;
  private isShortOfRoom = false;
  /** The database's file. To close it would drop every lock that this process has on the file, SQLite's too. */
  private descriptor: number | undefined;

  constructor(private readonly db: Database.Database) {
    this.path = realpathSync(db.name);
    this.pageBytes = Number(db.pragma("page_size", { simple: true }));
    this.thread = new Thread("the store", "dist/common/checkpoint-worker.js", this.path);
    db.pragma("wal_autocheckpoint = 0");
  }

  /** The writer may be about to write. */
  expectWrite(): void {
    this.timer ??= setTimeout(() => void this.look(), LOOK_MS).unref();
  }

  /** What `synchronous = FULL` does at each commit. SQLite holds no lock on the log for a close to drop. */
  async sync(): Promise<void> {
    const file = await open(`${this.path}-wal`, "r+");
    await file.datasync().finally(() => file.close());
  }

  /** Call it once the database is closed. */
  close(): void {
    clearTimeout(this.timer);
    void this.thread.close().then(() => {
      // The last connection removes the log. Until then one of this process's can hold a lock.
      if (this.descriptor !== undefined && !existsSync(`${this.path}-wal`)) closeSync(this.descriptor);
      this.descriptor = undefined;
    });
  }

  private async look(): Promise<void> {
    let hasWaited = false;
    try {
      const { log: pages, checkpointed } = checkpoint(this.db, "NOOP");
      if (pages < this.syncedPages) this.syncedPages = 0;
      // A reader or a full disk can have been in the way, and on a full disk the log cannot grow to ask again.
      const isOwed = this.isShortOfRoom && pages * this.pageBytes >= SYNC_BYTES && checkpointed < pages;
      if ((pages - this.syncedPages) * this.pageBytes < SYNC_BYTES && !isOwed) return;
      hasWaited = pages > this.syncedPages;
      this.syncedPages = pages;
      await this.sync();
      const { bavail, bsize } = await statfs(this.path);
      this.isShortOfRoom = bavail * bsize < AMPLE_BYTES;
      // The file is cut back to this when the log begins again.
      this.db.pragma(`journal_size_limit = ${this.isShortOfRoom ? 2 * SYNC_BYTES : 2 * FULL_BYTES}`);
      if (pages * this.pageBytes >= FULL_BYTES || this.isShortOfRoom) await this.empty();
    } catch (error) {
      if (this.db.open)
        log.alarm(`the log of ${this.path} could not be synced or emptied in the background: ${messageOf(error)}`);
    } finally {
      this.timer = undefined;
      if (hasWaited && this.db.open) this.expectWrite();
    }
  }

  /**
   * SQLite begins a log again only if all of it is in the file when a commit begins, which under load no other thread
   * can bring about. So the writer copies the last few pages itself. If the thread has failed, it copies them all.
   */
  private async empty(): Promise<void> {
    let isWritersTurn = true;
    try {
      isWritersTurn = await this.copyMost();
    } finally {
      if (isWritersTurn) checkpoint(this.db, "PASSIVE");
    }
  }

  /** Gives false if nothing is left for the writer to do, or a reader's snapshot is in the way. */
  private async copyMost(): Promise<boolean> {
    for (let round = 1; this.db.open; round++) {
      const { value: copied } = await this.thread.ask(null);
      if (!this.isNearlyCopied(copied) || !this.db.open) return false;
      // SQLite syncs the file only in a checkpoint that no commit overtakes, which would leave all of it to the writer's.
      this.descriptor ??= openSync(this.path, "r+");
      await promisify(fdatasync)(this.descriptor);
      const now = checkpoint(this.db, "NOOP");
      if (now.checkpointed === 0) return false;
      if (this.isNearlyCopied(now) || round === MAX_ROUNDS) return true;
    }
    return false;
  }

  private isNearlyCopied({ log: pages, checkpointed }: LogState): boolean {
    return (pages - checkpointed) * this.pageBytes <= LITTLE_BYTES;
  }
}
