// A run along its axis, as charts and as a table. Each point opens the list of what it counts.
import type { VNode } from "preact";
import type { RunDetail, RunPoint } from "../../api.js";
import { decimal, percent, whole } from "../format.js";
import { Card } from "../parts/layout.js";
import { scoreColumns } from "../parts/scores.js";
import { type Column, Table } from "../parts/table.js";
import { Text } from "../parts/text.js";
import { go, href, type Params } from "../route.js";
import { Chart } from "./chart.js";
import { chartsFor } from "./measures.js";

const AXES = { step: "Weight version", group: "Group" };

const partOf = ({ id, by }: RunDetail, point: RunPoint | undefined): Params => ({
  run: id,
  by,
  from: point?.from,
  to: point?.to === point?.from ? null : point?.to,
});

const columnsFor = (run: RunDetail): Column<RunPoint>[] => [
  {
    title: AXES[run.by],
    cell: (point) => (
      <a href={href("episodes", { ...partOf(run, point), figure: "ended" })}>
        <Text>{point.label}</Text>
      </a>
    ),
  },
  ...scoreColumns(run.health.passAtK.map(({ k }) => k)),
  { title: "Episodes", numeric: true, cell: ({ health }) => whole(health.episodes) },
  { title: "Failed attempts", numeric: true, cell: ({ health }) => percent(health.failureShare) },
  { title: "No signal", numeric: true, cell: ({ health }) => percent(health.noSignalShare) },
  { title: "Rows", numeric: true, cell: ({ health }) => decimal(health.rowsPerEpisode) },
  { title: "Turns", numeric: true, cell: ({ health }) => decimal(health.turnsPerEpisode) },
  { title: "Prompt tokens", numeric: true, cell: ({ health }) => whole(health.promptTokensPerEpisode) },
  { title: "Trained tokens", numeric: true, cell: ({ health }) => whole(health.trainedTokensPerEpisode) },
];

export const PointTable = ({ run }: { run: RunDetail }): VNode => (
  <div class="short">
    <Table columns={columnsFor(run)} lines={run.points.toReversed()} keyOf={({ from }) => `${from}`} />
  </div>
);

export const Charts = ({ run }: { run: RunDetail }): VNode => (
  <div class="charts">
    {chartsFor(run.health).map(({ note, measures, interval, opens = "episodes", ...chart }) => (
      <Card key={chart.title} title={chart.title} note={note}>
        <Chart
          {...chart}
          // Groups are separate tasks, and a line through them would suggest a trend.
          type={run.by === "group" && measures.length === 1 ? "bar" : chart.type}
          axis={AXES[run.by]}
          labels={run.points.map(({ label }) => label)}
          intervals={run.points.map(({ health }) => interval?.(health) ?? null)}
          series={measures.map(([label, colour, of, behind]) => ({
            label,
            colour,
            values: run.points.map(({ health }) => of(health)),
            onPick: (at) => go(href(opens, { ...partOf(run, run.points[at]), ...behind })),
          }))}
        />
      </Card>
    ))}
  </div>
);
