// Prints what each command returns, and gives its exit code.
import { writeSync } from "node:fs";
import { resolve } from "node:path";
import { messageOf } from "../../common/errors.js";
import { printableJson, printableLine } from "../../common/escape.js";
import { log } from "../../common/log.js";
import type { Finding } from "../app/checks/finding.js";
import type { Context } from "../app/context.js";
import type { AuditTotals } from "../commands/audit.js";
import type { Checked } from "../commands/check.js";
import type { Pruned } from "../commands/prune.js";
import type { Regraded } from "../commands/regrade.js";
import type { Replayed } from "../commands/replay.js";
import type { EndedRun } from "../commands/run.js";
import type { Listed, Shown } from "../commands/show.js";
import type { Report } from "../report/report.js";
import type { Config } from "../settings/commands.js";
import { GUARDS, type Guard } from "../settings/stores.js";
import { episodeFacts, episodeList, episodeSections } from "./episode-text.js";
import { failureToShow, summarise, tally, totalsOf } from "./summary.js";
import { printTable, printText, type Row } from "./terminal.js";
import { trialReport } from "./trial-report.js";

const tallied = (names: readonly string[]): string => tally(names.map((name) => [name, 1]));

export function run({ planned, ended }: EndedRun, { n, store }: Config<"run">, { cancel, draining }: Context): number {
  if (cancel.aborted || draining.aborted) log.info("Interrupted. The same command resumes the run.");
  const totals = totalsOf(ended);
  printTable([
    ...summarise(totals, planned, n),
    ["Data", `${resolve(store)} (read it with view, report, export and audit)`],
    ...failureToShow(totals, store),
  ]);
  return totals.rewarded === planned ? 0 : 1;
}

export function serving(url: string, { until_eof }: Config<"serve">): void {
  log.sink({ level: "info", event: "serving", message: `Serving on ${url}`, fields: { url } });
  // The parent reads this line. It goes past the log, whose format and masking of secrets could change it.
  if (until_eof) writeSync(1, `${JSON.stringify({ url })}\n`);
}

export const findings = (found: readonly Finding[]): void =>
  printTable(found.map(({ check, level, text }) => [check, `${level}: ${text}`]));

export function check({ tasks, findings, trial }: Checked, { bad_tasks }: Config<"check">): number {
  if (tasks)
    printTable([
      ["Tasks", tallied(tasks.statuses)],
      [
        "Bad tasks",
        tasks.bad > 0
          ? `${tasks.bad}, listed in ${bad_tasks} (leave them out with run --exclude)`
          : `0, so ${bad_tasks} is empty`,
      ],
    ]);
  if (trial) printTable(trialReport(trial));
  const failedTrial = trial && (trial.result.reward === null || trial.problems?.length || trial.misfit);
  return tasks?.bad || failedTrial || findings?.some(({ level }) => level === "failed") ? 1 : 0;
}

export function regrade({ graded, leftAlone }: Regraded, { write }: Config<"regrade">): number {
  printTable([
    ["Graded again", tallied(graded) || "none"],
    ["Left alone", tallied(leftAlone) || "none"],
    [
      "Store",
      write ? "has the new rewards, and keeps the earlier ones" : "is unchanged; --write stores the new rewards",
    ],
  ]);
  return graded.includes("failed") || graded.length === 0 ? 1 : 0;
}

const ACTION_CHARS = 72;

export function playedTurn({ number, had_noise, files_compared, action }: Replayed["turns"][number]): void {
  const match = `${had_noise ? "matches but for noise" : "matches"}${files_compared ? "" : ", files not compared"}`;
  const line = action.replace(/\s+/g, " ");
  const shown = line.length > ACTION_CHARS ? `${line.slice(0, ACTION_CHARS)}...` : line;
  printTable([[`Reply ${number}`, `${match}: ${printableLine(shown)}`]]);
}

export function replay({ replies, turns, divergence, ending, stored, notes }: Replayed): number {
  const scored = ({ outcome, reward, detail }: Replayed["stored"]): string =>
    `${reward ?? "none"} (${outcome ?? "still running"}${detail ? `: ${printableLine(detail)}` : ""})`;
  printTable([
    [
      "Matched",
      `${turns.length} of ${replies} replies${!divergence && turns.length < replies ? ", up to --turn" : ""}`,
    ],
    ...(divergence ? [["Diverged", printableLine(divergence)] as const] : []),
    ["Reward", ending ? scored(ending) : "not graded"],
    ["Stored reward", scored(stored)],
    ...notes.map((note): Row => ["Note", printableLine(note)]),
  ]);
  const isAsStored = !ending || (ending.reward !== null && ending.reward === (stored.reward ?? ending.reward));
  return isAsStored && !divergence ? 0 : 1;
}

export function episode(shown: Shown, { full }: Config<"show">): void {
  printTable(episodeFacts(shown, full));
  for (const section of episodeSections(shown, full)) printText(section);
}

export const episodes = (listed: readonly Listed[], { full }: Config<"show">): void =>
  printText(episodeList(listed, full).join("\n"));

export function audit({ episodes, rows, trained, excluded, failed }: AuditTotals): number {
  printText(
    failed > 0
      ? `Audit failed for ${failed} of ${episodes} episodes.`
      : `Audit passed: ${episodes} episodes, ${rows} rows, ${trained} trained tokens, ${excluded} left out with a reason.`,
  );
  return failed > 0 ? 1 : 0;
}

export async function report(built: Report, { json, before }: Config<"report">): Promise<void> {
  if (json) return console.log(printableJson(JSON.stringify(built)));
  const { reportLines } = await import("../report/text.js");
  console.log(
    reportLines(built, before !== undefined)
      .map(printableLine)
      .join("\n"),
  );
}

const WHY_KEPT: Record<Guard, string> = {
  open: "groups or sessions that have not ended",
  unacknowledged: "groups that no trainer has acknowledged or cancelled",
  partial: "groups or sessions that lie partly in a store which no --store names",
};

const megabytes = (bytes: number): string => `${(bytes / 1e6).toFixed(1)} MB`;

export function prune({ runs, kept, bytesBefore, bytesAfter, failures }: Pruned, config: Config<"prune">): number {
  const byRun = runs.map(
    ({ id, name, groups, episodes, sessions }) =>
      `${id ? `run ${id}` : "no run"}${name ? ` (${name})` : ""}: ${groups} groups, ${episodes} episodes, ${sessions} sessions`,
  );
  const keptRow = (guard: Guard): Row => [
    "Kept",
    `${kept.filter((each) => each === guard).length} ${WHY_KEPT[guard]} (--also ${guard} takes them)`,
  ];
  printTable([
    [config.delete ? "Deleted" : "Would delete", byRun.join("\n") || "nothing"],
    ...GUARDS.filter((guard) => kept.includes(guard)).map(keptRow),
    config.delete
      ? ["Store", `had ${megabytes(bytesBefore)}, and has ${megabytes(bytesAfter)}`]
      : ["Store", `has ${megabytes(bytesBefore)}, and is unchanged; --delete carries this out`],
  ]);
  for (const failure of failures)
    log.error(
      `a file could not be shrunk: ${messageOf(failure)}. New data will reuse its space. To shrink it, make room for a copy of what stays, and prune again.`,
    );
  return failures.length > 0 ? 1 : 0;
}
