// The table at the end of a run.
import { quoted } from "../../common/escape.js";
import type { EndedRun } from "../commands/run.js";
import { estimateText } from "../report/format.js";
import { isPass, type RunReward, scoresOfRun } from "../report/scores.js";
import { DEFAULT_STORE } from "../settings/stores.js";
import type { Row } from "./terminal.js";

interface Totals {
  begun: number;
  rewarded: number;
  /** Of the episodes that have a reward. */
  rows: number;
  readonly rewards: RunReward[];
  /** The one to look into: the first with no reward, or else the one with the lowest, if that is no pass. */
  worst?: { readonly episodeId: string; readonly reward: number };
  readonly outcomes: Map<string, number>;
  readonly warnings: Map<string, number>;
}

const add = (totals: Map<string, number>, name: string, count: number): void =>
  void totals.set(name, (totals.get(name) ?? 0) + count);

export function tally(entries: readonly (readonly [string, number])[]): string {
  const totals = new Map<string, number>();
  for (const [name, count] of entries) add(totals, name, count);
  return [...totals]
    .sort((a, b) => b[1] - a[1])
    .map(([name, count]) => `${count} ${name}`)
    .join(", ");
}

/** Reads the episodes once, and keeps only their rewards. */
export function totalsOf(ended: EndedRun["ended"]): Totals {
  const totals: Totals = {
    begun: 0,
    rewarded: 0,
    rows: 0,
    rewards: [],
    outcomes: new Map(),
    warnings: new Map(),
  };
  for (const { episodeId, taskId, forkedFrom, outcome, reward, rowCount, warnings } of ended) {
    totals.begun++;
    add(totals.outcomes, outcome ?? "running", 1);
    for (const { code, detail, count } of warnings ?? []) add(totals.warnings, `${code} (${detail})`, count);
    const rank = reward ?? -Infinity;
    const hasFailed = outcome !== null && outcome !== "cancelled" && !isPass(rank);
    if (hasFailed && rank < (totals.worst?.reward ?? Infinity)) totals.worst = { episodeId, reward: rank };
    if (reward === null) continue;
    totals.rewarded++;
    totals.rows += rowCount ?? 0;
    totals.rewards.push({ taskId, reward, forkedFrom });
  }
  return totals;
}

/** Episodes with no reward are in no mean, and a task counts for pass@k only with k rewards. */
export function summarise(
  { begun, rewarded, rows, rewards, outcomes, warnings }: Totals,
  planned: number,
  n: number,
): Row[] {
  const { tasks, reward, passAtK } = scoresOfRun(rewards, n);
  const notStarted = planned > begun ? [["not started", planned - begun] as const] : [];
  const lines: Row[] = [
    ["Episodes", `${planned}, of which ${rewarded} have a reward`],
    ["Outcomes", tally([...outcomes, ...notStarted])],
  ];
  if (reward) {
    lines.push(["Mean reward", estimateText(reward)]);
    for (const pass of passAtK) {
      const among = `${pass.tasks}${pass.tasks < tasks ? ` of ${tasks}` : ""} ${tasks === 1 ? "task" : "tasks"}`;
      lines.push([`pass@${pass.k}`, `${estimateText(pass)} over ${among}`]);
    }
    lines.push(["Rows per episode", (rows / rewarded).toFixed(2)]);
  }
  if (warnings.size > 0) lines.push(["Warnings", tally([...warnings])]);
  return lines;
}

export function failureToShow({ worst }: Totals, store: string): Row[] {
  const word = /^[\w./-]+$/.test(store) ? store : quoted(store);
  const where = store === DEFAULT_STORE ? "" : ` --store ${word}`;
  return worst ? [["See a failure", `rollcage show ${worst.episodeId}${where}`]] : [];
}
