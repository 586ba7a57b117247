import { existsSync, mkdirSync } from "node:fs";
import { dirname, resolve } from "node:path";
import Database from "better-sqlite3";
import { Checkpoints } from "./checkpoints.js";
import { InputError, messageOf } from "./errors.js";
import { openForReading } from "./read-only.js";

/** `alone` writes, and keeps readers out too. */
export type Access = "read" | "write" | "alone";

/** A step to the next format. A list of them starts with the first released format, and is only ever appended to. */
export interface Migration {
  /** What `user_version` is afterwards. */
  readonly format: number;
  readonly sql: string;
  /** A reader leaves an old file as it is. For each step that the file lacks, these temporary views show it the result. */
  readonly views?: string;
}

/** Stands in for a table that an old file lacks. */
export const emptyView = (name: string, columns: string): string =>
  `CREATE TEMP VIEW ${name} (${columns}) AS SELECT ${columns.replace(/\w+/g, "NULL")} WHERE 0;`;

const LISTING_PAGE = 1000;

export const isBusy = (error: unknown): boolean =>
  error instanceof Database.SqliteError && error.code === "SQLITE_BUSY";

const lockFileOf = (path: string): string => resolve(`${path}.lock`);

/** The kernel drops this lock when its process dies, so a crash leaves nothing to clean up. */
function lockForWriting(path: string): Database.Database {
  const lock = new Database(lockFileOf(path), { timeout: 1000 });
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

/** False only if it is sure that no process holds the lock. A writer that starts meanwhile waits until this has looked. */
export function mayHaveWriter(path: string): boolean {
  if (!existsSync(lockFileOf(path))) return false;
  let lock: Database.Database | undefined;
  try {
    lock = new Database(lockFileOf(path), { readonly: true, timeout: 0 });
    formatOf(lock);
    return false;
  } catch {
    return true;
  } finally {
    lock?.close();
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

/** As a query, since the driver runs no pragma while rows are being taken from another. */
const formatOf = (db: Database.Database): number =>
  Number(db.prepare("SELECT user_version FROM pragma_user_version").pluck().get());

function missingSteps(db: Database.Database, migrations: readonly Migration[]): Migration[] {
  const format = formatOf(db);
  const latest = migrations.at(-1)?.format ?? 0;
  if (format > latest)
    throw new InputError(`${db.name} has format ${format}, and this release reads up to ${latest}; upgrade`);
  if (format === 0 && db.readonly) throw new InputError(`${db.name} is still empty: no writer has set it up yet`);
  if (format > 0 && !migrations.some((step) => step.format === format))
    throw new InputError(`${db.name} has format ${format}, from before the first release; choose another --store`);
  return migrations.filter((step) => step.format > format);
}

function connect(path: string, access: Access, handles: Database.Database[]): Database.Database {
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
  return db;
}

/** A file of a store, with one writer and any number of readers. A commit has reached the operating system when it returns. */
export class StoreDatabase {
  private readonly db: Database.Database;
  private readonly handles: Database.Database[] = [];
  private readonly statements = new Map<string, Database.Statement>();
  private readonly transaction: (work: () => unknown) => unknown;
  private readonly checkpoints: Checkpoints | undefined;
  private listings = 0;
  /** The format that a reader's views were made for, while it has any. */
  private viewed: number | undefined;

  constructor(
    readonly path: string,
    private readonly migrations: readonly Migration[],
    access: Access,
  ) {
    try {
      this.db = connect(path, access, this.handles);
      this.transaction = this.db.transaction((work: () => unknown) => work());
      if (access === "read") this.makeViews();
      else this.upgrade();
      if (access === "write") this.checkpoints = new Checkpoints(this.db);
    } catch (error) {
      this.close();
      if (error instanceof InputError) throw error;
      // Only `prune` keeps readers out.
      if (access === "read" && isBusy(error))
        throw new InputError(`--store: another rollcage process is pruning ${dirname(path)}; wait for it to end`);
      throw new InputError(`cannot open ${path}: ${messageOf(error)}`);
    }
  }

  /** Prepared once. */
  sql<Row = unknown>(text: string): Database.Statement<unknown[], Row> {
    this.followUpgrade();
    this.checkpoints?.expectWrite();
    let statement = this.statements.get(text);
    if (!statement) {
      statement = this.db.prepare(text);
      this.statements.set(text, statement);
    }
    return statement as Database.Statement<unknown[], Row>;
  }

  /** Runs writes as one commit, or reads on one snapshot. */
  atomically<T>(work: () => T): T {
    return this.transaction(work) as T;
  }

  /**
   * A query's rows as they are now, to be taken at any pace. An open query would hold its snapshot, and until that ends
   * the writer's log could only grow.
   */
  listing<Row extends unknown[]>(query: string): Iterable<Row> {
    const table = `temp.listing_${this.listings++}`;
    this.followUpgrade();
    this.db.exec(`CREATE TABLE ${table} AS ${query}`);
    return this.rowsOf(table);
  }

  /** Resolves once the commits so far would survive a power cut. The thread does not wait for the disk. */
  async sync(): Promise<void> {
    await this.checkpoints?.sync();
  }

  /** From every table that has the column, so that a table which is added later cannot be forgotten. */
  deleteWhere(column: string, values: readonly string[]): void {
    const tables =
      "SELECT t.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table' AND c.name = ?";
    for (const table of this.sql(tables).pluck().all(column))
      this.sql(`DELETE FROM ${table} WHERE ${column} IN (SELECT value FROM json_each(?))`).run(JSON.stringify(values));
  }

  /** Gives free pages back to the file system. That takes room for a copy of what stays. */
  compact(): void {
    try {
      if (Number(this.db.pragma("freelist_count", { simple: true })) > 0) this.db.exec("VACUUM");
    } finally {
      this.db.pragma("wal_checkpoint(TRUNCATE)");
    }
  }

  close(): void {
    for (const handle of this.handles.splice(0).reverse()) handle.close();
    this.checkpoints?.close();
  }

  /** One commit, so a kill leaves the old format or the latest. */
  private upgrade(): void {
    const steps = missingSteps(this.db, this.migrations);
    this.atomically(() => {
      for (const { sql, format } of steps) this.db.exec(`${sql}; PRAGMA user_version = ${format}`);
    });
  }

  /** A writer can upgrade the file under a reader. */
  private followUpgrade(): void {
    if (this.viewed !== undefined && this.viewed !== formatOf(this.db)) this.makeViews();
  }

  private *rowsOf<Row>(table: string): Generator<Row> {
    const page = this.db.prepare(`SELECT * FROM ${table} WHERE rowid > ? ORDER BY rowid LIMIT ${LISTING_PAGE}`).raw();
    for (let [taken, isFull] = [0, true]; isFull; taken += LISTING_PAGE) {
      const rows = page.all(taken) as Row[];
      isFull = rows.length === LISTING_PAGE;
      yield* rows;
    }
    this.db.exec(`DROP TABLE ${table}`);
  }

  private makeViews(): void {
    const { db } = this;
    const format = formatOf(db);
    const missing = missingSteps(db, this.migrations);
    if (this.viewed === undefined) db.pragma("temp_store = MEMORY");
    for (const name of db.prepare("SELECT name FROM sqlite_temp_schema WHERE type = 'view'").pluck().all())
      db.exec(`DROP VIEW temp.${name}`);
    for (const { views = "" } of missing) db.exec(views);
    this.viewed = missing.length > 0 ? format : undefined;
  }
}
