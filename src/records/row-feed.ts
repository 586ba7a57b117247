import type { StoreDatabase } from "../../common/database.js";
import { groupBy } from "../../common/group-by.js";

/** What a feed's query must give. */
export interface FeedRow {
  /** The rowid. */
  readonly place: number;
  /** How many more times the row is due to change. */
  readonly changesLeft: number;
}

/** Keeps a table in memory whose rows are appended, and then change a few times. Each is read once for each change. */
export class RowFeed<Row extends FeedRow, Item> {
  /** By place, earliest first. */
  readonly items = new Map<number, Item>();
  /** The changes left, by place, of the rows that have any. */
  private readonly open = new Map<number, number>();
  private reached = 0;

  /** `select` has no WHERE clause. */
  constructor(
    private readonly db: StoreDatabase,
    private readonly select: string,
    private readonly toItem: (row: Row) => Item,
  ) {}

  /** Gives whether anything was new. `revised` are the places of rows that have changed when no change was due. */
  refresh(revised: readonly number[] = []): boolean {
    const among = "place IN (SELECT value FROM json_each(?))";
    const open = groupBy(this.open.keys(), (place) => this.open.get(place));
    const reads = [
      [among, JSON.stringify(revised.filter((place) => place <= this.reached))],
      ...[...open].map(([left, places]) => [`${among} AND changesLeft < ${left}`, JSON.stringify(places)]),
      ["place > ? ORDER BY place", this.reached],
    ];
    let hasNews = false;
    for (const [where, value] of reads)
      for (const row of this.db.sql<Row>(`${this.select} WHERE ${where}`).iterate(value)) {
        this.items.set(row.place, this.toItem(row));
        this.reached = Math.max(this.reached, row.place);
        if (row.changesLeft > 0) this.open.set(row.place, row.changesLeft);
        else this.open.delete(row.place);
        hasNews = true;
      }
    return hasNews;
  }
}
