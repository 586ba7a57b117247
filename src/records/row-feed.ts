import { type OpenDatabase, openDatabase } from "../../common/database.js";

export interface FeedQuery<Row> {
  /** With no WHERE clause. It gives the rowid as `place`. */
  readonly select: string;
  /** The rowid's name in that query. */
  readonly place: string;
  /** The row will change again, in SQL and in code. */
  readonly open: string;
  isOpen(row: Row): boolean;
  /** Gives the places of rows that have changed after they closed, from a log's rowid on. */
  readonly revisions?: { readonly log: string; readonly places: string };
}

/** Follows a table whose rows are appended, and then closed by an update. Each is read at most twice. */
export class RowFeed<Row extends { readonly place: number }> {
  readonly file: OpenDatabase;
  private reached = 0;
  private revised = 0;
  private readonly open = new Set<number>();

  constructor(
    path: string,
    migrations: readonly string[],
    private readonly query: FeedQuery<Row>,
  ) {
    this.file = openDatabase(path, migrations, "read");
  }

  *news(): Generator<Row> {
    const { select, place, open, isOpen } = this.query;
    const among = `${select} WHERE ${place} IN (SELECT value FROM json_each(?))`;
    const reads: [string, string | number][] = [
      [among, JSON.stringify(this.revisedPlaces())],
      [`${among} AND NOT (${open})`, JSON.stringify([...this.open])],
      [`${select} WHERE ${place} > ? ORDER BY ${place}`, this.reached],
    ];
    for (const [sql, value] of reads)
      for (const row of this.file.db.prepare<unknown[], Row>(sql).iterate(value)) {
        this.reached = Math.max(this.reached, row.place);
        if (isOpen(row)) this.open.add(row.place);
        else this.open.delete(row.place);
        yield row;
      }
  }

  close(): void {
    this.file.close();
  }

  private revisedPlaces(): number[] {
    const { revisions } = this.query;
    if (!revisions) return [];
    const { db } = this.file;
    const since = this.revised;
    this.revised = Number(db.prepare(`SELECT max(rowid) FROM ${revisions.log}`).pluck().get());
    const places = db.prepare<[number], number>(revisions.places).pluck().all(since);
    return places.filter((place) => place <= this.reached);
  }
}
