// What a run's charts show.
import type { Health } from "../../../report/figures.js";
import type { Interval } from "../../../report/intervals.js";
import type { Figure, Query } from "../../queries.js";
import { AMBER, BLUE, GREY, outcomeColour, RED, TEAL, VIOLET } from "../colours.js";
import { decimal, duration, percent, score } from "../format.js";

/** `behind` are the filters that list what a point of it counts. */
type Measure = readonly [label: string, colour: string, of: (health: Health) => number | null, behind: Behind];
type Behind = Pick<Query<"episodes">, "outcome" | "has"> &
  Pick<Query<"groups">, "signal"> & { readonly figure: Figure };

export interface ChartSpec {
  readonly title: string;
  readonly note: string;
  readonly type: "line" | "bar";
  readonly format: (value: number | null) => string;
  readonly max?: number;
  readonly measures: readonly Measure[];
  readonly interval?: (health: Health) => Interval | null;
  /** The list that a click opens. */
  readonly opens?: "groups";
}

const countOf = ({ outcomes, failures }: Health, outcome: string): number =>
  failures[outcome] ?? outcomes[outcome] ?? 0;
const outcomesOf = ({ outcomes, failures }: Health): string[] => Object.keys({ ...outcomes, ...failures });

function outcomeShare(health: Health, outcome: string): number {
  const all = outcomesOf(health).reduce((sum, each) => sum + countOf(health, each), 0);
  return countOf(health, outcome) / all;
}

export const chartsFor = (run: Health): readonly ChartSpec[] => [
  {
    title: "Reward",
    note: "The mean, with its 95% interval",
    type: "line",
    format: score,
    measures: [["mean reward", BLUE, ({ meanReward }) => meanReward, { figure: "reward" }]],
    interval: ({ rewardInterval }) => rewardInterval,
  },
  {
    title: "Outcomes",
    note: "With the failed attempts that a retry replaced",
    type: "bar",
    format: percent,
    max: 1,
    measures: outcomesOf(run).map((name) => [
      name,
      outcomeColour(name),
      (health) => outcomeShare(health, name),
      { figure: "outcomes", outcome: name },
    ]),
  },
  {
    title: "Groups with no signal",
    note: "All of their rewards are equal",
    type: "line",
    format: percent,
    max: 1,
    opens: "groups",
    measures: [["no signal", AMBER, ({ noSignalShare }) => noSignalShare, { figure: "signal", signal: "equal" }]],
  },
  {
    title: "Time by stage",
    note: "The mean of an episode",
    type: "bar",
    format: duration,
    measures: [
      ["setup", GREY, ({ meanMs }) => meanMs.setup, { figure: "setup" }],
      ["model calls", BLUE, ({ meanMs }) => meanMs.model, { figure: "model" }],
      [
        "agent and tools",
        TEAL,
        ({ meanMs: { agent, model } }) => agent && Math.max(agent - (model ?? 0), 0),
        { figure: "agent" },
      ],
      ["grading", VIOLET, ({ meanMs }) => meanMs.grading, { figure: "grading" }],
    ],
  },
  {
    title: "Rows per episode",
    note: "More than one means that histories branch",
    type: "line",
    format: decimal,
    measures: [["rows", VIOLET, ({ rowsPerEpisode }) => rowsPerEpisode, { figure: "rows" }]],
  },
  {
    title: "Trouble in replies",
    note: "The share of episodes that have any",
    type: "line",
    format: percent,
    measures: [
      ["malformed call", RED, ({ malformedCallShare }) => malformedCallShare, { figure: "calls", has: "malformed" }],
      ["length stop", AMBER, ({ lengthStopShare }) => lengthStopShare, { figure: "calls", has: "length" }],
      ["overflow", TEAL, ({ overflowShare }) => overflowShare, { figure: "calls", has: "overflow" }],
    ],
  },
];
