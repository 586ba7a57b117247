import { type FileHandle, open, stat } from "node:fs/promises";
import { join } from "node:path";
import Database from "better-sqlite3";
import { isBusy } from "../../../../common/database.js";

export const LOCK_FILE = "lock";

/**
 * A lock on a folder, which the kernel drops when we die. Node has no file locks, so it is SQLite's on an empty
 * database in there. Rename the folder before removing it, or a second lock file could appear under its name.
 */
export class FolderLock {
  private constructor(
    private readonly path: string,
    private readonly folder: FileHandle,
    private readonly db: Database.Database,
  ) {}

  /** Takes no lock yet. Gives null if the folder has gone. */
  static async open(path: string): Promise<FolderLock | null> {
    const folder = await open(path, "r").catch((error: NodeJS.ErrnoException) => {
      if (error.code !== "ENOENT") throw error;
    });
    if (!folder) return null;
    try {
      return new FolderLock(path, folder, new Database(join(path, LOCK_FILE), { timeout: 0 }));
    } catch (error) {
      if (await isStillAt(path, folder).finally(() => folder.close())) throw error;
      return null;
    }
  }

  /** Gives up the lock that we held. False if the folder is busy, or was removed meanwhile. */
  async take(mode: "shared" | "exclusive"): Promise<boolean> {
    try {
      if (this.db.inTransaction) this.db.exec("ROLLBACK");
      this.db.pragma("journal_mode = MEMORY");
      this.db.exec(mode === "shared" ? "BEGIN; SELECT 1 FROM sqlite_schema" : "BEGIN EXCLUSIVE");
    } catch (error) {
      if (isBusy(error) || !(await isStillAt(this.path, this.folder))) return false;
      throw error;
    }
    return isStillAt(this.path, this.folder);
  }

  /** Safe to repeat. */
  release(): Promise<void> {
    this.db.close();
    return this.folder.close();
  }
}

async function isStillAt(path: string, folder: FileHandle): Promise<boolean> {
  const [held, named] = await Promise.all([folder.stat(), stat(path).catch(() => null)]);
  return held.ino === named?.ino;
}
