// The report's tables of scores: the difference between two sides, and the tables by task and by metadata.
import type { TaskLine } from "./breakdown.js";
import type { Gain, TaskChange } from "./difference.js";
import { amount, intervalText, naturalOrder, rewardText, signedText } from "./format.js";
import type { Comparison, Report } from "./report.js";
import { table } from "./table.js";

const MOST_TASKS = 10;
const NO_VALUE = "(none)";
const GAIN_HEADINGS = ["Tasks", "Before", "After", "Difference", "95% interval"];

const gainCells = ({ tasks, before, after, value, interval }: Gain): string[] => [
  String(tasks),
  rewardText(before),
  rewardText(after),
  signedText(value),
  intervalText(interval, signedText),
];

function changedTasks(heading: string, tasks: readonly TaskChange[]): string[] {
  if (tasks.length === 0) return [];
  const shown = tasks.slice(0, MOST_TASKS);
  return [
    ...table([
      [heading, "Before", "After"],
      ...shown.map(({ task_id, before, after }) => [task_id, rewardText(before), rewardText(after)]),
    ]),
    ...(shown.length < tasks.length ? [`These are ${shown.length} of ${tasks.length}; --json has all.`] : []),
  ];
}

export function differenceSections({ before, after, difference }: Comparison): string[][] {
  if (!difference) return [];
  const { paired, only_before: earlier, only_after: later, won, lost, tied } = difference;
  const apart =
    earlier + later > 0 ? ` Left out are ${earlier} that only the first has, and ${later} of the second.` : "";
  return [
    [
      `From ${before.name} to ${after.name}, ${paired ? "on the tasks that both have" : "which share too few tasks to pair them"}:`,
      ...table([
        ["", ...GAIN_HEADINGS],
        ["Mean reward", ...gainCells(difference.reward)],
        ...difference.pass_at_k.map((gain) => [`pass@${gain.k}`, ...gainCells(gain)]),
      ]),
      ...(paired ? [`Tasks: ${won.length} won, ${lost.length} lost, ${tied} tied.${apart}`] : []),
    ],
    changedTasks("Won", won),
    changedTasks("Lost", lost),
  ];
}

const passes = (line: TaskLine | undefined): string => (line ? `${line.passed} of ${line.rewarded}` : "-");

function tasksOfSides({ before, after }: Comparison): string[] {
  const sides = [before, after].map(({ tasks = [] }) => new Map(tasks.map((line) => [line.task_id, line])));
  const ids = [...new Set(sides.flatMap((side) => [...side.keys()]))].sort(naturalOrder);
  return table([
    ["Task", "Passed before", "after", "Reward before", "after", "Prompt tokens before", "after"],
    ...ids.map((id) => {
      const lines = sides.map((side) => side.get(id));
      return [
        id,
        ...lines.map(passes),
        ...lines.map((line) => rewardText(line?.mean_reward ?? null)),
        ...lines.map((line) => amount(line?.prompt_tokens_per_episode ?? null)),
      ];
    }),
  ]);
}

/** Where two sides were asked for, it has both. */
export function taskTable({ tasks, comparisons: [first] }: Report): string[] {
  if (first?.before.tasks) return tasksOfSides(first);
  if (!tasks) return [];
  return table([
    ["Task", "Episodes", "Passed", "Reward", "Turns", "Prompt tokens", "Sampled tokens"],
    ...tasks.map((line) => [
      line.task_id,
      String(line.episodes),
      passes(line),
      rewardText(line.mean_reward),
      ...[line.turns_per_episode, line.prompt_tokens_per_episode, line.sampled_tokens_per_episode].map(amount),
    ]),
  ]);
}

/** Where two sides were asked for, it has their difference. Otherwise it has the largest k's pass@k beside the mean. */
export function metadataTable({ by_metadata: grouped, figures: all, comparisons: [first] }: Report): string[] {
  if (first?.by_metadata)
    return table([
      [`Mean reward by ${first.by_metadata.key}`, ...GAIN_HEADINGS],
      ...first.by_metadata.values.map(({ value, difference }) => [
        value ?? NO_VALUE,
        ...(difference ? gainCells(difference.reward) : GAIN_HEADINGS.map(() => "-")),
      ]),
    ]);
  if (!grouped) return [];
  const k = all.pass_at_k.at(-1)?.k ?? 1;
  return table([
    [grouped.key, "Tasks", "Episodes", "Reward", "95% interval", `pass@${k}`, "95% interval", "Prompt tokens"],
    ...grouped.values.map(({ value, figures }) => {
      const pass = figures.pass_at_k.find((each) => each.k === k);
      return [
        value ?? NO_VALUE,
        String(figures.tasks),
        String(figures.episodes),
        rewardText(figures.mean_reward),
        intervalText(figures.reward_interval),
        rewardText(pass?.value ?? null),
        intervalText(pass?.interval ?? null),
        amount(figures.prompt_tokens_per_episode),
      ];
    }),
  ]);
}
