// What every list does: it keeps a range of rewards, sorts, and gives one page.
import { naturalOrder } from "../../report/format.js";
import type { Listing } from "../api.js";
import type { ListQuery } from "../queries.js";
import { labelOf, type Scope } from "./scope.js";

const PAGE_SIZE = 50;

export type SortKey = string | number | null;

/** Numbers come before names, which a run's versions can mix. What has no value comes last in both directions. */
export function sorted<T>(items: readonly T[], keyOf: (item: T) => SortKey, { order }: ListQuery): T[] {
  const sign = order === "asc" ? 1 : -1;
  const keyed = items.map((item) => ({ item, key: keyOf(item) }));
  // Natural order is slow, and many items share a name.
  const names = new Set(keyed.map(({ key }) => key).filter((key) => typeof key === "string"));
  const ranks = new Map([...names].sort(naturalOrder).map((name, at) => [name, at]));
  return keyed
    .map(({ item, key }) => ({
      item,
      kind: key === null ? 2 : sign * Number(typeof key === "string"),
      size: typeof key === "string" ? Number(ranks.get(key)) : Number(key),
    }))
    .sort((a, b) => a.kind - b.kind || sign * (a.size - b.size))
    .map(({ item }) => item);
}

export const isInRange = (reward: number | null, { min, max }: ListQuery): boolean =>
  (min === undefined || (reward !== null && reward >= min)) &&
  (max === undefined || (reward !== null && reward <= max));

/** `whole` is the run that the query takes a part of. */
export function pageOf<T, Line>(
  whole: Scope,
  query: ListQuery,
  items: readonly T[],
  lineOf: (item: T) => Line,
): Listing<Line> {
  const { by, from, to = from } = query;
  const pages = Math.max(Math.ceil(items.length / PAGE_SIZE), 1);
  const page = Math.min(query.page, pages);
  return {
    lines: items.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE).map(lineOf),
    total: items.length,
    page,
    pages,
    point: by === "version" || to === undefined ? null : labelOf(whole.stretch(by, from, to)),
  };
}
