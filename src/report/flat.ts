// The health figures as one level of names and numbers, which is what a trainer's logger takes.
import { isRecord } from "../../common/json.js";
import type { Interval } from "./intervals.js";
import type { Figures } from "./report.js";

/** What is not known is left out. */
function numbersIn(value: unknown, name: string): [string, number][] {
  if (isRecord(value)) return Object.entries(value).flatMap(([key, each]) => numbersIn(each, `${name}/${key}`));
  return typeof value === "number" && Number.isFinite(value) ? [[name, value]] : [];
}

const withEnds = (name: string, value: number | null, interval: Interval | null): Record<string, unknown> => ({
  [name]: value,
  [`${name}_low`]: interval?.low,
  [`${name}_high`]: interval?.high,
});

/** The names have no `@`, which MLflow refuses. */
export function flatFigures({ mean_reward, reward_interval, pass_at_k, ...others }: Figures): Record<string, number> {
  const parts = [
    withEnds("mean_reward", mean_reward, reward_interval),
    ...pass_at_k.map(({ k, value, interval }) => withEnds(`pass_at_${k}`, value, interval)),
    others,
  ];
  return Object.fromEntries(parts.flatMap(Object.entries).flatMap(([name, value]) => numbersIn(value, name)));
}
