// What every list has below its filters: a count, a table and its pages.
import type { ComponentChildren, VNode } from "preact";
import type { FigureListing, Listing } from "../../api.js";
import { counted, whole } from "../format.js";
import { Pager } from "../parts/controls.js";
import { Empty } from "../parts/layout.js";
import { RunLink, type ViewProps } from "../parts/runs.js";
import { type Column, Table, type TableProps } from "../parts/table.js";
import type { Route } from "../route.js";
import { Chips } from "./chips.js";

/** In a list of several runs, the second column names each line's. */
export function withRun<Line extends { readonly run: string }>(
  columns: readonly Column<Line>[],
  { route, runs }: ViewProps,
): readonly Column<Line>[] {
  if (route.params.run !== undefined || runs.length < 2) return columns;
  const cell = ({ run }: Line): VNode => <RunLink {...(runs.find(({ id }) => id === run) ?? { id: run, name: run })} />;
  return columns.toSpliced(1, 0, { title: "Run", cell });
}

interface ListedProps<Line> extends Pick<TableProps<Line>, "columns" | "keyOf" | "usual"> {
  readonly route: Route;
  readonly listing: Listing<Line> & Partial<Pick<FigureListing<Line>, "counted">>;
  readonly noun: string;
  /** They follow the count. */
  readonly children?: ComponentChildren;
}

export function Listed<Line>({ route, listing, noun, children, ...table }: ListedProps<Line>): VNode {
  const { total, lines, point } = listing;
  const among = listing.counted ?? total;
  return (
    <>
      <div class="bar">
        <strong>{`${among > total ? `${whole(total)} of ` : ""}${counted(among, noun)}`}</strong>
        <Chips route={route} point={point} />
        {children}
      </div>
      {total > 0 ? <Table {...table} lines={lines} route={route} /> : <Empty>No {noun} matches.</Empty>}
      <Pager route={route} listing={listing} />
    </>
  );
}
