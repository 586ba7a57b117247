import type Database from "better-sqlite3";

/** From every table that has the column, so that a table which is added later cannot be forgotten. */
export function deleteWhere(db: Database.Database, column: string, values: readonly string[]): void {
  const tables =
    "SELECT t.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table' AND c.name = ?";
  for (const table of db.prepare(tables).pluck().all(column))
    db.prepare(`DELETE FROM ${table} WHERE ${column} IN (SELECT value FROM json_each(?))`).run(JSON.stringify(values));
}

/** Gives free pages back to the file system. That takes room for a copy of what stays. */
export function compact(db: Database.Database): void {
  try {
    if (Number(db.pragma("freelist_count", { simple: true })) > 0) db.exec("VACUUM");
  } finally {
    db.pragma("wal_checkpoint(TRUNCATE)");
  }
}
