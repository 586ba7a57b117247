import type { ComponentChildren, VNode } from "preact";
import type { Route } from "../route.js";

export interface Column<Line> {
  readonly title: string;
  readonly cell: (line: Line) => ComponentChildren;
  /** The server's name for the order that it gives. */
  readonly sort?: string;
  readonly numeric?: boolean;
}

export interface TableProps<Line> {
  readonly columns: readonly Column<Line>[];
  readonly lines: readonly Line[];
  readonly keyOf: (line: Line) => string;
  /** Holds the order, if the table can be sorted. */
  readonly route?: Route;
  /** The order of a URL that names none. */
  readonly usual?: Order;
}

type Order = Readonly<Record<"sort" | "order", string>>;

const NEWEST_FIRST: Order = { sort: "started", order: "desc" };

function Heading<Line>({ column, route, usual }: { column: Column<Line>; route?: Route; usual: Order }): VNode {
  const { title, sort, numeric } = column;
  const { sort: current = usual.sort, order = usual.order } = route?.params ?? {};
  const direction = sort !== current ? undefined : order === "asc" ? "ascending" : "descending";
  // At the first click, names ascend, and figures and times descend.
  const ascends = direction ? direction === "descending" : !numeric && sort !== NEWEST_FIRST.sort;
  const next = { sort, order: ascends ? "asc" : "desc", page: null };
  return (
    <th class={numeric ? "numeric" : undefined} aria-sort={direction}>
      {route && sort ? <a href={route.with(next)}>{title}</a> : title}
    </th>
  );
}

export const Table = <Line,>({ columns, lines, keyOf, route, usual = NEWEST_FIRST }: TableProps<Line>): VNode => (
  <div class="table">
    <table>
      <thead>
        <tr>
          {columns.map((column) => (
            <Heading key={column.title} column={column} route={route} usual={usual} />
          ))}
        </tr>
      </thead>
      <tbody>
        {lines.map((line) => (
          <tr key={keyOf(line)}>
            {columns.map(({ title, cell, numeric }) => (
              <td key={title} class={numeric ? "numeric" : undefined}>
                {cell(line)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  </div>
);
