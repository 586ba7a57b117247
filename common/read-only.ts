// Reads a database whose folder cannot be written to, such as one on a read-only mount.
import { accessSync, constants, existsSync, realpathSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { pathToFileURL } from "node:url";
import Database from "better-sqlite3";

// The driver takes `file:` URIs only if this is set before its first database is opened.
process.env.SQLITE_USE_URI = "1";

/** Readers and the writer lock each other through two files beside the database, which exist while it is in use. */
function canLock(path: string): boolean {
  if (existsSync(`${path}-wal`) && existsSync(`${path}-shm`)) return true;
  try {
    accessSync(dirname(path), constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

export function openForReading(given: string): Database.Database {
  const path = realpathSync(given);
  if (canLock(path)) return new Database(path, { readonly: true });
  // `immutable` would pass over the commits in a log that a crash left.
  const mode = existsSync(`${path}-wal`) ? "vfs=unix-none" : "immutable=1";
  const db = new Database(`${pathToFileURL(path)}?${mode}`, { readonly: true });
  // This keeps the log's index in memory.
  db.pragma("locking_mode = EXCLUSIVE");
  return db;
}

const markOf = (path: string): string =>
  [path, `${path}-wal`]
    .map((file) => statSync(file, { throwIfNoEntry: false }))
    .map((stats) => `${stats?.size} ${stats?.mtimeMs}`)
    .join();

/** A reader with no lock cannot see a writer that starts later, through another mount. The result names such a database. */
export function watchUnlocked(paths: readonly string[]): () => string | undefined {
  const files = paths.filter((path) => existsSync(path)).map((path) => realpathSync(path));
  const marks = files.filter((path) => !canLock(path)).map((path) => ({ path, mark: markOf(path) }));
  return () => marks.find(({ path, mark }) => markOf(path) !== mark)?.path;
}
