import type { VNode } from "preact";
import type { RunDetail, RunPoint } from "../../api.js";
import { decimal, percent, whole } from "../format.js";
import { Answered, Card, Fields, Figures, Links, Notice } from "../parts/layout.js";
import { type Column, Table } from "../parts/table.js";
import { Text } from "../parts/text.js";
import { go, href, type Route } from "../route.js";
import { useAnswer } from "../use-answer.js";
import { Chart } from "./chart.js";
import { Gaps } from "./gaps.js";
import { chartsFor } from "./measures.js";

const AXES = { version: "Weight version", group: "Group" };

const labelOf = ({ from, to }: RunPoint): string => (from === to ? from : `${from}–${to}`);
const listOf = (view: string, { id, by }: RunDetail, point: RunPoint | undefined): string =>
  href(view, { run: id, by, from: point?.from, to: point?.to === point?.from ? null : point?.to });

const columnsFor = (run: RunDetail): Column<RunPoint>[] => [
  {
    title: AXES[run.by],
    cell: (point) => (
      <a href={listOf("episodes", run, point)}>
        <Text>{labelOf(point)}</Text>
      </a>
    ),
  },
  { title: "Episodes", numeric: true, cell: ({ health }) => whole(health.episodes) },
  { title: "Mean reward", numeric: true, cell: ({ health }) => decimal(health.meanReward) },
  { title: "Failed attempts", numeric: true, cell: ({ health }) => percent(health.failureShare) },
  { title: "No signal", numeric: true, cell: ({ health }) => percent(health.noSignalShare) },
  { title: "Rows", numeric: true, cell: ({ health }) => decimal(health.rowsPerEpisode) },
  { title: "Turns", numeric: true, cell: ({ health }) => decimal(health.turnsPerEpisode) },
  { title: "Trained tokens", numeric: true, cell: ({ health }) => whole(health.trainedTokensPerEpisode) },
];

const Charts = ({ run }: { run: RunDetail }): VNode => (
  <div class="charts">
    {chartsFor(run.health).map(({ note, measures, opens = "episodes", ...chart }) => (
      <Card key={chart.title} title={chart.title} note={note}>
        <Chart
          {...chart}
          // Groups are separate tasks, and a line through them would suggest a trend.
          type={run.by === "group" && measures.length === 1 ? "bar" : chart.type}
          axis={AXES[run.by]}
          labels={run.points.map(labelOf)}
          series={measures.map(([label, colour, of]) => ({
            label,
            colour,
            values: run.points.map(({ health }) => of(health)),
          }))}
          onPick={(at) => go(listOf(opens, run, run.points[at]))}
        />
      </Card>
    ))}
  </div>
);

export function Overview({ route }: { route: Route }): VNode {
  return (
    <Answered asked={useAnswer("run", route.params)}>
      {(run) => (
        <>
          {run.gapFaults.map((text) => (
            <Notice key={text}>{text}</Notice>
          ))}
          <Figures
            figures={{
              Episodes: whole(run.health.episodes),
              Running: whole(run.health.running),
              "Mean reward": decimal(run.health.meanReward),
              "Failed attempts": percent(run.health.failureShare),
              "Groups with no signal": percent(run.health.noSignalShare),
              "Rows per episode": decimal(run.health.rowsPerEpisode),
            }}
          />
          <div class="bar">
            <Links
              kind="segments"
              label="The charts' axis"
              current={run.by}
              choices={{ version: "By weight version", group: "By group, in order" }}
              hrefOf={(by) => route.with({ by })}
            />
            <span class="muted">Click a chart to list what is behind a point.</span>
          </div>
          <Charts run={run} />
          <div class="short">
            <Table columns={columnsFor(run)} lines={run.points.toReversed()} keyOf={labelOf} />
          </div>
          {run.gaps.length > 0 && <Gaps gaps={run.gaps} />}
          <Card title="Settings">
            <Fields fields={{ id: run.id, ...run.settings }} />
          </Card>
        </>
      )}
    </Answered>
  );
}
