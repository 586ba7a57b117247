// How figures are written and names are ordered, in the terminal and on the viewer's page. A dash is a figure that is not known.
import type { Estimate, Interval } from "./intervals.js";

/** Three significant digits at any size, so that no reward but 0 is written as 0. */
export function rewardText(reward: number | null): string {
  if (reward === null) return "-";
  const size = Math.abs(reward);
  if (size === 0) return "0.000";
  if (size >= 99.95) return reward.toFixed(0);
  if (size < 1e-5) return reward.toExponential(2);
  return size >= 0.1 && size < 10 ? reward.toFixed(3) : reward.toPrecision(3);
}

export const signedText = (change: number | null): string => `${(change ?? 0) > 0 ? "+" : ""}${rewardText(change)}`;

export const intervalText = (interval: Interval | null, shown = rewardText): string =>
  interval ? `${shown(interval.low)} to ${shown(interval.high)}` : "-";

export function estimateText({ value, interval }: Omit<Estimate, "tasks">, shown = rewardText): string {
  return `${shown(value)} (${interval ? `95% interval ${intervalText(interval, shown)}` : "one task gives no interval"})`;
}

export function percent(share: number | null): string {
  if (share === null) return "-";
  return `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;
}

export function amount(value: number | null): string {
  if (value === null) return "-";
  const size = Math.abs(value);
  return value.toFixed(size >= 100 ? 0 : size >= 10 ? 1 : size >= 0.01 || size === 0 ? 2 : 4);
}

export const seconds = (ms: number | null): string => (ms === null ? "-" : `${amount(ms / 1000)} s`);

let collator: Intl.Collator | undefined;

/** `task-2` before `task-10`, whatever the machine's language. */
export function naturalOrder(a: string, b: string): number {
  collator ??= new Intl.Collator("en", { numeric: true });
  return collator.compare(a, b) || Number(a > b) - Number(a < b);
}
