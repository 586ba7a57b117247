// The table at the end of a run.
import type { EndedRun } from "../commands/run.js";
import type { Row } from "./terminal.js";

const mean = (values: readonly number[]): number => values.reduce((sum, value) => sum + value, 0) / values.length;

export function tally(entries: readonly (readonly [string, number])[]): string {
  const totals = new Map<string, number>();
  for (const [name, count] of entries) totals.set(name, (totals.get(name) ?? 0) + count);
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

/** Episodes with no reward are in no mean, and a group counts for pass@k only with k rewards. */
export function summarise(ended: EndedRun["ended"], planned: number, n: number): Row[] {
  const rewarded = ended.flatMap((episode) =>
    episode.reward === null ? [] : [{ ...episode, reward: episode.reward }],
  );
  const groups = new Map<string, number[]>();
  for (const { groupId, reward } of rewarded) groups.set(groupId, [...(groups.get(groupId) ?? []), reward]);

  const notStarted = planned > ended.length ? [["not started", planned - ended.length] as const] : [];
  const lines: Row[] = [
    ["Episodes", `${planned}, of which ${rewarded.length} have a reward`],
    ["Outcomes", tally([...ended.map(({ outcome }) => [outcome ?? "running", 1] as const), ...notStarted])],
  ];
  if (rewarded.length > 0) {
    lines.push(["Mean reward", mean(rewarded.map(({ reward }) => reward)).toFixed(3)]);
    for (const k of new Set([1, n])) {
      const full = [...groups.values()].filter((rewards) => rewards.length >= k);
      if (full.length > 0)
        lines.push([
          `pass@${k}`,
          `${mean(full.map((rewards) => passAtK(rewards, k))).toFixed(3)} over ${full.length} tasks`,
        ]);
    }
    lines.push(["Rows per episode", mean(rewarded.map(({ rowCount }) => rowCount ?? 0)).toFixed(2)]);
  }
  const warnings = ended.flatMap((episode) => episode.warnings ?? []);
  if (warnings.length > 0)
    lines.push(["Warnings", tally(warnings.map(({ code, detail, count }) => [`${code} (${detail})`, count]))]);
  return lines;
}
