import type { StoreDatabase } from "../../common/database.js";

/** What a feed's query must give. */
export interface FeedRow {
  /** The rowid. */
  readonly place: number;
  /** The row will change again. */
  readonly isOpen: number;
}

/** Keeps a table in memory whose rows are appended, and then closed by an update. Each is read at most twice. */
export class RowFeed<Row extends FeedRow, Item> {
  /** By place, earliest first. */
  readonly items = new Map<number, Item>();
  private readonly open = new Set<number>();
  private reached = 0;

  /** `select` has no WHERE clause. */
  constructor(
    private readonly db: StoreDatabase,
    private readonly select: string,
    private readonly toItem: (row: Row) => Item,
  ) {}

  /** Gives whether anything was new. `revised` are the places of rows that have changed after they closed. */
  refresh(revised: readonly number[] = []): boolean {
    const among = "place IN (SELECT value FROM json_each(?))";
    const reads = [
      [among, JSON.stringify(revised.filter((place) => place <= this.reached))],
      [`${among} AND NOT isOpen`, JSON.stringify([...this.open])],
      ["place > ? ORDER BY place", this.reached],
    ];
    let hasNews = false;
    for (const [where, value] of reads)
      for (const row of this.db.sql<Row>(`${this.select} WHERE ${where}`).iterate(value)) {
        this.items.set(row.place, this.toItem(row));
        this.reached = Math.max(this.reached, row.place);
        if (row.isOpen) this.open.add(row.place);
        else this.open.delete(row.place);
        hasNews = true;
      }
    return hasNews;
  }
}
