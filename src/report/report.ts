// The report as data, which is what `--json` prints.

import type { Version } from "../../common/api.js";
import { InputError } from "../../common/errors.js";
import type { ValuesOf } from "../../common/setting.js";
import type { StoredCheck } from "../records/ledger-file.js";
import type { Setup } from "../records/setup.js";
import type { EpisodeSummary } from "../records/summary.js";
import type { REPORT } from "../settings/stores.js";
import type { Change } from "./change.js";
import { type Dropped, type DroppedGroups, droppedAmong } from "./dropped.js";
import { byRun, type Health, healthOf } from "./figures.js";
import { faultsOf, type Gap, type GapFault, gapsOf } from "./gaps.js";
import { changesBetween, findIncidents } from "./incidents.js";
import { inScope, type Side, type Source, sideCalled } from "./select.js";
import { nameOfSteps, type Step, stepsOf, summariesIn } from "./steps.js";

type SnakeCase<Name> = Name extends `${infer Head}${infer Rest}`
  ? `${Head extends Lowercase<Head> ? Head : `_${Lowercase<Head>}`}${SnakeCase<Rest>}`
  : Name;
type SnakeKeys<T> = { readonly [Key in keyof T as SnakeCase<Key>]: T[Key] };

export type Figures = SnakeKeys<Health>;

export interface Comparison {
  /** Where the search found that it began. Both are null for a comparison that was asked for. */
  readonly version: Version | null;
  readonly run_id: string | null;
  /** Causes first. */
  readonly changes: readonly Change[];
  readonly before: { readonly name: string; readonly figures: Figures };
  readonly after: { readonly name: string; readonly figures: Figures };
}

export interface Report {
  /** The one that was asked for, or else those that the search found, the worst first. */
  readonly comparisons: readonly Comparison[];
  readonly figures: Figures;
  readonly runs: readonly {
    readonly run_id: string | null;
    readonly name: string | null;
    readonly setups: readonly SnakeKeys<Setup>[];
    readonly figures: Figures;
  }[];
  /** Each weight version in the order that they came, and each run that has none. */
  readonly steps: readonly {
    readonly version: Version | null;
    readonly run_id: string | null;
    readonly figures: Figures;
  }[];
  /** The groups that draws gave to no trainer. They are in the figures like any other. */
  readonly dropped: readonly Dropped[];
  /** From trainers' checks, by the version and the replica that sampled. */
  readonly logprob_gaps: readonly Gap[];
  readonly logprob_faults: readonly GapFault[];
  /** What the figures leave out. */
  readonly notes: readonly string[];
}

type ReportOptions = Omit<ValuesOf<typeof REPORT>, "json">;

const MOST_COMPARISONS = 10;
const MOST_SETUPS = 10;

function snakeKeys<T extends object>(value: T): SnakeKeys<T> {
  const snake = (key: string): string => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [snake(key), each])) as SnakeKeys<T>;
}

const figuresOf = (summaries: readonly EpisodeSummary[]): Figures => snakeKeys(healthOf(summaries));
const sideOf = (steps: readonly Step[]): Side => ({ name: nameOfSteps(steps), summaries: summariesIn(steps) });

function comparison(before: Side, after: Side, changes: readonly Change[], first?: Step): Comparison {
  return {
    version: first?.version ?? null,
    run_id: first?.runId ?? null,
    changes,
    before: { name: before.name, figures: figuresOf(before.summaries) },
    after: { name: after.name, figures: figuresOf(after.summaries) },
  };
}

function asked(source: Source, options: ReportOptions): Comparison | undefined {
  if (options.before === undefined && options.after === undefined) return undefined;
  if (options.before === undefined || options.after === undefined)
    throw new InputError("--before and --after go together; with neither, report searches for what changed");
  const before = sideCalled("--before", options.before, source, options);
  const after = sideCalled("--after", options.after, source, options);
  const ended = ({ summaries }: Side): EpisodeSummary[] => summaries.filter(({ outcome }) => outcome !== null);
  return comparison(before, after, changesBetween(ended(before), ended(after)));
}

function notesOn(summaries: readonly EpisodeSummary[], all: readonly EpisodeSummary[], unlisted: number): string[] {
  const elsewhere = summaries.filter(({ sessionId, source }) => sessionId !== null && !source.session).length;
  const counts = [
    [unlisted, "Lesser changes that are not listed"],
    [elsewhere, "Attempts with unknown versions and calls, since no --store holds their sessions"],
    [all.length - summaries.length, "Attempts that --run or --purpose leaves out"],
  ] as const;
  return counts.filter(([count]) => count > 0).map(([count, what]) => `${what}: ${count}`);
}

export function buildReport(
  source: Source,
  options: ReportOptions,
  allChecks: readonly StoredCheck[] = [],
  dropped: DroppedGroups = new Map(),
): Report {
  const summaries = inScope(source, options);
  const runIds = new Set(summaries.map(({ runId }) => runId));
  const checks = allChecks.filter(({ runId }) => runIds.has(runId));
  const steps = stepsOf(summaries);
  const chosen = asked(source, options);
  const incidents = chosen ? [] : findIncidents(steps.map((step) => step.summaries));
  const found = incidents
    .slice(0, MOST_COMPARISONS)
    .map(({ split: { start, at, end }, changes }) =>
      comparison(sideOf(steps.slice(start, at)), sideOf(steps.slice(at, end)), changes, steps[at]),
    );
  return {
    comparisons: chosen ? [chosen] : found,
    figures: figuresOf(summaries),
    runs: byRun(summaries).map(([id, some]) => ({
      run_id: id,
      name: source.runs.get(id ?? "")?.name ?? null,
      setups: [...new Set(some.map(({ setup }) => setup))].slice(0, MOST_SETUPS).map(snakeKeys),
      figures: figuresOf(some),
    })),
    steps: steps.map((step) => ({ version: step.version, run_id: step.runId, figures: figuresOf(step.summaries) })),
    dropped: droppedAmong(summaries, dropped),
    logprob_gaps: gapsOf(checks),
    logprob_faults: faultsOf(checks),
    notes: notesOn(summaries, source.summaries, incidents.length - found.length),
  };
}
