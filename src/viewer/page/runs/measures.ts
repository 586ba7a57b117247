// What a run's charts show.
import type { Health } from "../../../report/figures.js";
import { AMBER, BLUE, GREY, outcomeColour, RED, TEAL, VIOLET } from "../colours.js";
import { decimal, duration, percent } from "../format.js";

type Measure = readonly [label: string, colour: string, of: (health: Health) => number | null];

export interface ChartSpec {
  readonly title: string;
  readonly note: string;
  readonly type: "line" | "bar";
  readonly format: (value: number | null) => string;
  readonly max?: number;
  readonly measures: readonly Measure[];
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
    note: "The mean over episodes that have one",
    type: "line",
    format: decimal,
    measures: [["mean reward", BLUE, ({ meanReward }) => meanReward]],
  },
  {
    title: "Outcomes",
    note: "With the failed attempts that a retry replaced",
    type: "bar",
    format: percent,
    max: 1,
    measures: outcomesOf(run).map((name) => [name, outcomeColour(name), (health) => outcomeShare(health, name)]),
  },
  {
    title: "Groups with no signal",
    note: "All of their rewards are equal",
    type: "line",
    format: percent,
    max: 1,
    opens: "groups",
    measures: [["no signal", AMBER, ({ noSignalShare }) => noSignalShare]],
  },
  {
    title: "Time by stage",
    note: "The mean of an episode",
    type: "bar",
    format: duration,
    measures: [
      ["setup", GREY, ({ meanMs }) => meanMs.setup],
      ["model calls", BLUE, ({ meanMs }) => meanMs.model],
      ["agent and tools", TEAL, ({ meanMs: { agent, model } }) => agent && Math.max(agent - (model ?? 0), 0)],
      ["grading", VIOLET, ({ meanMs }) => meanMs.grading],
    ],
  },
  {
    title: "Rows per episode",
    note: "More than one means that histories branch",
    type: "line",
    format: decimal,
    measures: [["rows", VIOLET, ({ rowsPerEpisode }) => rowsPerEpisode]],
  },
  {
    title: "Trouble in replies",
    note: "The share of episodes that have any",
    type: "line",
    format: percent,
    measures: [
      ["malformed call", RED, ({ malformedCallShare }) => malformedCallShare],
      ["length stop", AMBER, ({ lengthStopShare }) => lengthStopShare],
      ["overflow", TEAL, ({ overflowShare }) => overflowShare],
    ],
  },
];
