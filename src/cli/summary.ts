// The table at the end of a run.
import type { EndedRun } from "../commands/run.js";
import type { Row } from "./terminal.js";

interface Totals {
  begun: number;
  rewarded: number;
  /** Of the episodes that have a reward. */
  rows: number;
  /** By group. */
  readonly rewards: Map<string, number[]>;
  readonly outcomes: Map<string, number>;
  readonly warnings: Map<string, number>;
}

const add = (totals: Map<string, number>, name: string, count: number): void =>
  void totals.set(name, (totals.get(name) ?? 0) + count);
const mean = (values: readonly number[]): number => values.reduce((sum, value) => sum + value, 0) / values.length;

export function tally(entries: readonly (readonly [string, number])[]): string {
  const totals = new Map<string, number>();
  for (const [name, count] of entries) add(totals, name, count);
  return [...totals]
    .sort((a, b) => b[1] - a[1])
    .map(([name, count]) => `${count} ${name}`)
    .join(", ");
}

/** The chance that k of these episodes, drawn without replacement, hold one with the full reward. */
export function passAtK(rewards: readonly number[], k: number): number {
  const failures = rewards.filter((reward) => reward < 1).length;
  let allFail = 1;
  for (let drawn = 0; drawn < k; drawn++) allFail *= Math.max(failures - drawn, 0) / (rewards.length - drawn);
  return 1 - allFail;
}

/** Reads the episodes once, and keeps only their rewards. */
export function totalsOf(ended: EndedRun["ended"]): Totals {
  const totals: Totals = {
    begun: 0,
    rewarded: 0,
    rows: 0,
    rewards: new Map(),
    outcomes: new Map(),
    warnings: new Map(),
  };
  for (const { groupId, outcome, reward, rowCount, warnings } of ended) {
    totals.begun++;
    add(totals.outcomes, outcome ?? "running", 1);
    for (const { code, detail, count } of warnings ?? []) add(totals.warnings, `${code} (${detail})`, count);
    if (reward === null) continue;
    totals.rewarded++;
    totals.rows += rowCount ?? 0;
    const rewards = totals.rewards.get(groupId) ?? [];
    rewards.push(reward);
    totals.rewards.set(groupId, rewards);
  }
  return totals;
}

/** Episodes with no reward are in no mean, and a group counts for pass@k only with k rewards. */
export function summarise(
  { begun, rewarded, rows, rewards, outcomes, warnings }: Totals,
  planned: number,
  n: number,
): Row[] {
  const groups = [...rewards.values()];
  const notStarted = planned > begun ? [["not started", planned - begun] as const] : [];
  const lines: Row[] = [
    ["Episodes", `${planned}, of which ${rewarded} have a reward`],
    ["Outcomes", tally([...outcomes, ...notStarted])],
  ];
  if (rewarded > 0) {
    lines.push(["Mean reward", mean(groups.flat()).toFixed(3)]);
    for (const k of new Set([1, n])) {
      const full = groups.filter((each) => each.length >= k);
      if (full.length > 0)
        lines.push([`pass@${k}`, `${mean(full.map((each) => passAtK(each, k))).toFixed(3)} over ${full.length} tasks`]);
    }
    lines.push(["Rows per episode", (rows / rewarded).toFixed(2)]);
  }
  if (warnings.size > 0) lines.push(["Warnings", tally([...warnings])]);
  return lines;
}
