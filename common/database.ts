import { existsSync, mkdirSync } from "node:fs";
import { open, realpath } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import Database from "better-sqlite3";
import { InputError, messageOf } from "./errors.js";
import { openForReading } from "./read-only.js";

/** `alone` writes, and keeps readers out too. */
export type Access = "read" | "write" | "alone";

export interface OpenDatabase {
  readonly db: Database.Database;
  /** Resolves once the commits so far would survive a power cut. */
  sync(): Promise<void>;
  close(): void;
}

const isBusy = (error: unknown): boolean => error instanceof Database.SqliteError && error.code === "SQLITE_BUSY";

/** The kernel drops this lock when its process dies, so a crash leaves nothing to clean up. */
function lockForWriting(path: string): Database.Database {
  const lock = new Database(resolve(`${path}.lock`), { timeout: 1000 });
  try {
    lock.pragma("journal_mode = MEMORY");
    lock.exec("BEGIN EXCLUSIVE");
    return lock;
  } catch (error) {
    lock.close();
    if (!isBusy(error)) throw error;
    throw new InputError(`another rollcage process is writing to ${path}; stop it, or choose another --store`);
  }
}

function keepReadersOut(db: Database.Database): void {
  try {
    db.pragma("busy_timeout = 1000");
    db.pragma("locking_mode = EXCLUSIVE");
    db.exec("BEGIN EXCLUSIVE; COMMIT");
  } catch (error) {
    if (!isBusy(error)) throw error;
    throw new InputError(`another process is reading ${db.name}; wait for it to end`);
  }
}

/** What `synchronous = FULL` does at each commit, off the main thread. SQLite holds no lock on this file for a close to drop. */
async function syncLog(path: string): Promise<void> {
  const log = await open(`${await realpath(path)}-wal`, "r+");
  await log.datasync().finally(() => log.close());
}

function migrate(db: Database.Database, migrations: readonly string[]): void {
  const version = Number(db.pragma("user_version", { simple: true }));
  if (version > migrations.length)
    throw new InputError(
      `${db.name} has format ${version}, and this release reads up to ${migrations.length}; upgrade`,
    );
  if (version === migrations.length) return;
  if (db.readonly) {
    // Migrations only add tables, so a reader can stand empty ones in for them, and leave the file as it is.
    db.pragma("temp_store = MEMORY");
    for (const sql of migrations.slice(version)) db.exec(sql.replaceAll("CREATE TABLE", "CREATE TEMP TABLE"));
    return;
  }
  db.transaction(() => {
    for (const sql of migrations.slice(version)) db.exec(sql);
    db.pragma(`user_version = ${migrations.length}`);
  })();
}

/** One writer and any number of readers. The format's version is the number of migrations, so only ever append one. */
export function openDatabase(path: string, migrations: readonly string[], access: Access): OpenDatabase {
  const handles: Database.Database[] = [];
  const close = (): void => {
    for (const handle of handles.splice(0).reverse()) handle.close();
  };
  try {
    if (access !== "read") {
      if (!existsSync(dirname(path))) mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
      handles.push(lockForWriting(path));
    }
    const db = access === "read" ? openForReading(path) : new Database(resolve(path));
    handles.push(db);
    if (access === "alone") keepReadersOut(db);
    if (access !== "read") {
      db.pragma("journal_mode = WAL");
      // A power cut must not undo a prune's commit to one file, and keep its later one to another.
      db.pragma(`synchronous = ${access === "alone" ? "FULL" : "NORMAL"}`);
    }
    migrate(db, migrations);
    return { db, sync: () => syncLog(path), close };
  } catch (error) {
    close();
    throw error instanceof InputError ? error : new InputError(`cannot open ${path}: ${messageOf(error)}`);
  }
}
