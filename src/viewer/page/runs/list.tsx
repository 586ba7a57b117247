import type { VNode } from "preact";
import type { RunLine } from "../../api.js";
import { moment, NONE, percent, whole } from "../format.js";
import { Empty } from "../parts/layout.js";
import { usePair } from "../parts/pair.js";
import { RunLink } from "../parts/runs.js";
import { scoreColumns } from "../parts/scores.js";
import { type Column, Table } from "../parts/table.js";
import { Text } from "../parts/text.js";
import { href } from "../route.js";

const columnsFor = (runs: readonly RunLine[]): Column<RunLine>[] => [
  { title: "Run", cell: (run) => <RunLink {...run} /> },
  ...scoreColumns(runs.flatMap(({ health }) => health.passAtK.map(({ k }) => k))),
  { title: "Episodes", numeric: true, cell: ({ health }) => whole(health.episodes) },
  { title: "Running", numeric: true, cell: ({ health }) => whole(health.running) },
  { title: "Failed attempts", numeric: true, cell: ({ health }) => percent(health.failureShare) },
  { title: "No signal", numeric: true, cell: ({ health }) => percent(health.noSignalShare) },
  { title: "Model", cell: ({ model }) => <Text>{model ?? NONE}</Text> },
  { title: "Latest episode", cell: ({ lastAt }) => moment(lastAt) },
];

function comparisonOf(a: RunLine, b: RunLine): string {
  const [before, after] = a.lastAt <= b.lastAt ? [a, b] : [b, a];
  return href("difference", { before: before.id, after: after.id });
}

export function RunList({ runs }: { runs: readonly RunLine[] }): VNode {
  const pair = usePair(comparisonOf);
  const hasSeveral = runs.length > 1;
  return (
    <>
      <header class="title">
        <h1>Runs</h1>
        <span class="muted">Brackets hold 95% intervals.</span>
        {hasSeveral && pair.button}
      </header>
      {runs.length > 0 ? (
        <Table
          columns={[...(hasSeveral ? [pair.column] : []), ...columnsFor(runs)]}
          lines={runs}
          keyOf={({ id }) => id}
        />
      ) : (
        <Empty>No episode has begun yet. They appear here as they do.</Empty>
      )}
    </>
  );
}
