// The report for people, as lines. Names and messages are as their writers gave them, so the caller escapes each line.
import { amount, intervalText, percent, rewardText, seconds } from "./format.js";
import { faultText } from "./gaps.js";
import type { Comparison, Figures, Report } from "./report.js";
import { differenceSections, metadataTable, taskTable } from "./score-text.js";
import { nameOfStep } from "./steps.js";
import { table } from "./table.js";

type Column = readonly [heading: string, cell: (figures: Figures) => string];

const MOST_STEPS = 24;

const BRIEF: readonly Column[] = [
  ["Episodes", (f) => String(f.episodes)],
  ["Reward", (f) => rewardText(f.mean_reward)],
  ["95% interval", (f) => intervalText(f.reward_interval)],
  ["Failed", (f) => percent(f.failure_share)],
  ["Malformed", (f) => percent(f.malformed_call_share)],
  ["Length", (f) => percent(f.length_stop_share)],
  ["Overflow", (f) => percent(f.overflow_share)],
  ["Rows", (f) => amount(f.rows_per_episode)],
  ["No signal", (f) => percent(f.no_signal_share)],
];

/** A side with too few episodes of each task has no pass@k. */
function passRows(sides: readonly Figures[]): Column[] {
  const ks = new Set(sides.flatMap((f) => f.pass_at_k.map(({ k }) => k)).sort((a, b) => a - b));
  return [...ks].flatMap((k): Column[] => {
    const of = (f: Figures) => f.pass_at_k.find((each) => each.k === k);
    const counted: Column = [`  tasks with ${k} rewards`, (f) => String(of(f)?.tasks ?? "-")];
    return [
      [`pass@${k}`, (f) => rewardText(of(f)?.value ?? null)],
      ["  95% interval", (f) => intervalText(of(f)?.interval ?? null)],
      ...(sides.some((f) => (of(f) ?? f).tasks < f.tasks) ? [counted] : []),
    ];
  });
}

function inFull(sides: readonly { name: string; figures: Figures }[]): string[] {
  const each = (
    read: (f: Figures) => Readonly<Record<string, number>>,
    prefix: string,
    shown: (n: number) => string,
  ): Column[] =>
    [...new Set(sides.flatMap(({ figures }) => Object.keys(read(figures))))].map((key) => [
      prefix + key,
      (f) => shown(read(f)[key] ?? 0),
    ]);
  const rows: Column[] = [
    ["Episodes", (f) => String(f.episodes)],
    ...each((f) => f.outcomes, "  ", String),
    ["Not ended", (f) => String(f.running)],
    ["Tasks with a reward", (f) => String(f.tasks)],
    ["Mean reward", (f) => rewardText(f.mean_reward)],
    ["  95% interval", (f) => intervalText(f.reward_interval)],
    ...passRows(sides.map(({ figures }) => figures)),
    ["Groups with no signal", (f) => percent(f.no_signal_share)],
    ["Attempts that the infrastructure failed", (f) => percent(f.failure_share)],
    ...each((f) => f.failures, "  ", String),
    ...each((f) => f.replays ?? {}, "Replays: ", String),
    ["Episodes with a malformed call", (f) => percent(f.malformed_call_share)],
    ["Episodes with a length stop", (f) => percent(f.length_stop_share)],
    ["Episodes with an overflow", (f) => percent(f.overflow_share)],
    ...each((f) => f.answer_shares ?? {}, "Structured answers: ", percent),
    ["Rows per episode", (f) => amount(f.rows_per_episode)],
    ...each((f) => f.branch_shares, "  episodes with ", percent),
    ["Turns per episode", (f) => amount(f.turns_per_episode)],
    ["Prompt tokens per episode", (f) => amount(f.prompt_tokens_per_episode)],
    ["Sampled tokens per episode", (f) => amount(f.sampled_tokens_per_episode)],
    ["Trained tokens per episode", (f) => amount(f.trained_tokens_per_episode)],
    ["Time in setup", (f) => seconds(f.mean_ms.setup)],
    ["Time in the agent", (f) => seconds(f.mean_ms.agent)],
    ["  waiting for the model", (f) => seconds(f.mean_ms.model)],
    ["Time in grading", (f) => seconds(f.mean_ms.grading)],
  ];
  return table([
    ["", ...sides.map(({ name }) => name)],
    ...rows.map(([heading, cell]) => [heading, ...sides.map(({ figures }) => cell(figures))]),
  ]);
}

const inBrief = (heading: string, rows: readonly (readonly [string, Figures])[]): string[] =>
  table([
    [heading, ...BRIEF.map(([name]) => name)],
    ...rows.map(([name, figures]) => [name, ...BRIEF.map(([, cell]) => cell(figures))]),
  ]);

function whatChanged(
  { version, run_id: runId, changes, before, after, difference }: Comparison,
  wasAsked: boolean,
): string[] {
  const sides = `${after.name} against ${before.name}`;
  const { low = 0, high = 0 } = difference?.reward.interval ?? {};
  const nothing = low > 0 || high < 0 ? "Nothing but the reward" : "Nothing";
  if (changes.length === 0) return [`${nothing} differs by more than noise in ${sides}.`];
  return [
    wasAsked ? `What changed in ${sides}:` : `What changed at ${nameOfStep({ version, runId })} (${sides}):`,
    ...changes.map(({ tier, text }) => `  ${tier === "effect" ? "effect" : "cause "}  ${text}`),
  ];
}

function opening({ comparisons, steps }: Report, wasAsked: boolean): string[][] {
  if (comparisons.length > 0) return comparisons.map((each) => whatChanged(each, wasAsked));
  if (steps.length > 1) return [[`Nothing changed by more than noise over ${steps.length} versions or runs.`]];
  return [["There is nothing to compare yet: that takes two weight versions or two runs."]];
}

/** Those around the worst change, or else the latest. */
function stepTable({ steps, comparisons: [worst] }: Report): string[] {
  if (steps.every(({ version }) => version === null)) return [];
  const at = steps.findLastIndex(({ version, run_id }) => version === worst?.version && run_id === worst.run_id);
  const first = Math.max(Math.min(at < 0 ? steps.length : at - MOST_STEPS / 2, steps.length - MOST_STEPS), 0);
  const shown = steps.slice(first, first + MOST_STEPS);
  return [
    ...inBrief(
      "Version",
      shown.map(({ version, figures }) => [String(version ?? "unknown"), figures]),
    ),
    ...(shown.length < steps.length ? [`These are ${shown.length} of ${steps.length}; --json has all.`] : []),
  ];
}

function droppedTable({ dropped }: Report): string[] {
  const rows = dropped.map(({ reason, groups, sampled_tokens }) => [reason, String(groups), String(sampled_tokens)]);
  return rows.length > 0 ? table([["Dropped by draws", "Groups", "Sampled tokens"], ...rows]) : [];
}

function gapTable({ logprob_gaps: gaps }: Report): string[] {
  if (gaps.length === 0) return [];
  const shown = gaps.slice(-MOST_STEPS);
  const hasRuns = new Set(gaps.map(({ run_id }) => run_id)).size > 1;
  return [
    ...table([
      ["Logprob gap by version", "Replica", "Trainer's weights", "Tokens", "Mean", "Largest", "Bias"],
      ...shown.map(({ run_id, version, replica, present, tokens, mean, largest, bias }) => [
        `${version ?? "unknown"}${hasRuns ? ` of run ${run_id}` : ""}`,
        replica ?? "-",
        present ? "the same" : "later",
        String(tokens),
        ...[mean, largest, bias].map((gap) => gap.toFixed(4)),
      ]),
    ]),
    ...(shown.length < gaps.length ? [`These are the last ${shown.length} of ${gaps.length}; --json has all.`] : []),
  ];
}

function runTables({ runs }: Report): string[][] {
  const named = runs.map((run) => ({ ...run, label: [run.run_id ?? "no runner", run.name ?? []].flat().join(" ") }));
  const hash = (value: string | null): string => value?.slice(0, 8) ?? "-";
  const setups = named.flatMap(({ label, setups: all }) =>
    all.map(({ template, agent, verifiers, sampling }) => [
      label,
      ...[template, agent, verifiers].map(hash),
      ...[sampling?.temperature, sampling?.top_p, sampling?.top_k, sampling?.max_tokens].map((n) => String(n ?? "-")),
    ]),
  );
  const headings = ["Run", "Template", "Agent", "Verifiers", "temperature", "top_p", "top_k", "max_tokens"];
  return runs.length === 0
    ? []
    : [
        inBrief(
          "Run",
          named.map(({ label, figures }) => [label, figures]),
        ),
        table([headings, ...setups]),
      ];
}

export function reportLines(report: Report, wasAsked: boolean): string[] {
  const [worst] = report.comparisons;
  const sides = [...(worst ? [worst.before, worst.after] : []), { name: "all", figures: report.figures }];
  const sections = [
    report.logprob_faults.map(faultText),
    ...opening(report, wasAsked),
    ...(worst && wasAsked ? differenceSections(worst) : []),
    inFull(sides),
    stepTable(report),
    droppedTable(report),
    gapTable(report),
    ...runTables(report),
    metadataTable(report),
    taskTable(report),
    report.notes,
  ];
  return sections.filter((lines) => lines.length > 0).flatMap((lines, at) => (at > 0 ? ["", ...lines] : lines));
}
