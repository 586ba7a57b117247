// What every list has below its filters: a count, a table and its pages.
import type { ComponentChildren, VNode } from "preact";
import type { FigureListing, Listing } from "../../api.js";
import { counted, whole } from "../format.js";
import { Pager } from "../parts/controls.js";
import { Answered, Empty } from "../parts/layout.js";
import { RunLink, type ViewProps } from "../parts/runs.js";
import { type Column, Table, type TableProps } from "../parts/table.js";
import type { Route } from "../route.js";
import type { Asked } from "../use-answer.js";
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
  readonly asked: Asked<Listing<Line> & Partial<Pick<FigureListing<Line>, "counted">>>;
  readonly noun: string;
  /** They follow the count. */
  readonly children?: ComponentChildren;
}

const countOf = (total: number, among: number, noun: string): string =>
  `${among > total ? `${whole(total)} of ` : ""}${counted(among, noun)}`;

export const Listed = <Line,>({ route, asked, noun, children, ...table }: ListedProps<Line>): VNode => (
  <Answered asked={asked}>
    {(listing) => (
      <>
        <div class="bar">
          <strong>{countOf(listing.total, listing.counted ?? listing.total, noun)}</strong>
          <Chips route={route} point={listing.point} />
          {children}
        </div>
        {listing.total > 0 ? (
          <Table {...table} lines={listing.lines} route={route} />
        ) : (
          <Empty>No {noun} matches.</Empty>
        )}
        <Pager route={route} listing={listing} />
      </>
    )}
  </Answered>
);
