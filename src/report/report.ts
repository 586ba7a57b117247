// The report as data, which is what `--json` prints.

import type { Version } from "../../common/api.js";
import { InputError } from "../../common/errors.js";
import type { ValuesOf } from "../../common/setting.js";
import type { StoredCheck } from "../records/ledger-file.js";
import type { Setup } from "../records/setup.js";
import type { EpisodeSummary } from "../records/summary.js";
import type { REPORT } from "../settings/stores.js";
import { byMetadata, type MetadataSource, metadataKeys, type TaskLine, taskLines } from "./breakdown.js";
import type { Change } from "./change.js";
import { type Difference, differenceOf } from "./difference.js";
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

/** Under each value of one key of the tasks' metadata. Null has the tasks that lack the key. */
interface ByMetadata<Each> {
  readonly key: string;
  readonly values: readonly ({ readonly value: string | null } & Each)[];
}

interface ComparedSide {
  readonly name: string;
  readonly figures: Figures;
  /** With `by_task`, in a comparison that was asked for. */
  readonly tasks?: readonly TaskLine[];
}

export interface Comparison {
  /** Where the search found that it began. Both are null for a comparison that was asked for. */
  readonly version: Version | null;
  readonly run_id: string | null;
  /** Causes first. */
  readonly changes: readonly Change[];
  readonly before: ComparedSide;
  readonly after: ComparedSide;
  /** Null when a side has no reward. */
  readonly difference: Difference | null;
  /** With `group_by`, in a comparison that was asked for. */
  readonly by_metadata?: ByMetadata<{ readonly difference: Difference | null }>;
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
  /** With `by_task`. */
  readonly tasks?: readonly TaskLine[];
  /** With `group_by`. */
  readonly by_metadata?: ByMetadata<{ readonly figures: Figures }>;
  /** The groups that draws gave to no trainer. They are in the figures like any other. */
  readonly dropped: readonly Dropped[];
  /** From trainers' checks, by the version and the replica that sampled. */
  readonly logprob_gaps: readonly Gap[];
  readonly logprob_faults: readonly GapFault[];
  /** What the figures leave out. */
  readonly notes: readonly string[];
}

type Asked = Omit<ValuesOf<typeof REPORT>, "json">;
type ReportOptions = Pick<Asked, "run" | "purpose"> & Partial<Asked>;
type ReportSource = Source & { readonly stores: MetadataSource };

const MOST_COMPARISONS = 10;
const MOST_SETUPS = 10;

function snakeKeys<T extends object>(value: T): SnakeKeys<T> {
  const snake = (key: string): string => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [snake(key), each])) as SnakeKeys<T>;
}

export const figuresOf = (summaries: readonly EpisodeSummary[], ks?: readonly number[]): Figures =>
  snakeKeys(healthOf(summaries, ks));
const sideOf = (steps: readonly Step[]): Side => ({ name: nameOfSteps(steps), summaries: summariesIn(steps) });

function comparison(
  before: Side,
  after: Side,
  changes: readonly Change[],
  ks?: readonly number[],
  first?: Step,
): Comparison {
  return {
    version: first?.version ?? null,
    run_id: first?.runId ?? null,
    changes,
    before: { name: before.name, figures: figuresOf(before.summaries, ks) },
    after: { name: after.name, figures: figuresOf(after.summaries, ks) },
    difference: differenceOf(before.summaries, after.summaries, ks),
  };
}

/** Refuses a key that none of these tasks has, which is most likely a slip. */
function requireKey(key: string, summaries: readonly EpisodeSummary[], stores: MetadataSource): void {
  const keys = metadataKeys(summaries, stores);
  if (keys.includes(key)) return;
  const known = keys.length > 0 ? `Its keys are ${keys.join(", ")}.` : "None of the tasks has any.";
  throw new InputError(`--group-by: no task's metadata has the key ${JSON.stringify(key)}. ${known}`);
}

/** Each value has the same ks as `all`. */
function figuresBy(key: string, summaries: readonly EpisodeSummary[], stores: MetadataSource, all: Figures) {
  const ks = all.pass_at_k.map(({ k }) => k);
  return {
    key,
    values: byMetadata(summaries, key, stores).map(([value, some]) => ({ value, figures: figuresOf(some, ks) })),
  };
}

function differencesBy(key: string, sides: readonly [Side, Side], stores: MetadataSource, ks?: readonly number[]) {
  const [before, after] = sides.map(({ summaries }) => new Set(summaries));
  const both = [...new Set(sides.flatMap(({ summaries }) => summaries))];
  requireKey(key, both, stores);
  const values = byMetadata(both, key, stores).map(([value, some]) => {
    const among = (side?: Set<EpisodeSummary>): EpisodeSummary[] => some.filter((each) => side?.has(each));
    return { value, difference: differenceOf(among(before), among(after), ks) };
  });
  return { key, values };
}

function asked(source: ReportSource, options: ReportOptions): Comparison | undefined {
  if (options.before === undefined && options.after === undefined) return undefined;
  if (options.before === undefined || options.after === undefined)
    throw new InputError("--before and --after go together; with neither, report searches for what changed");
  const before = sideCalled("--before", options.before, source, options);
  const after = sideCalled("--after", options.after, source, options);
  const ended = ({ summaries }: Side): EpisodeSummary[] => summaries.filter(({ outcome }) => outcome !== null);
  const { pass_at: ks, group_by: key, by_task: byTask } = options;
  const compared = comparison(before, after, changesBetween(ended(before), ended(after)), ks);
  return {
    ...compared,
    ...(byTask && {
      before: { ...compared.before, tasks: taskLines(before.summaries) },
      after: { ...compared.after, tasks: taskLines(after.summaries) },
    }),
    ...(key !== undefined && { by_metadata: differencesBy(key, [before, after], source.stores, ks) }),
  };
}

function notesOn(summaries: readonly EpisodeSummary[], all: readonly EpisodeSummary[], unlisted: number): string[] {
  const elsewhere = summaries.filter(({ sessionId, source }) => sessionId !== null && !source.session).length;
  const forks = summaries.filter(({ isFork, replaced }) => isFork && !replaced).length;
  const counts = [
    [unlisted, "Lesser changes that are not listed"],
    [elsewhere, "Attempts with unknown versions and calls, since no --store holds their sessions"],
    [summaries.some(({ isFork }) => !isFork) ? forks : 0, "Episodes of forks, which are in no mean reward or pass@k"],
    [all.length - summaries.length, "Attempts that --run or --purpose leaves out"],
  ] as const;
  return counts.filter(([count]) => count > 0).map(([count, what]) => `${what}: ${count}`);
}

export function buildReport(
  source: ReportSource,
  options: ReportOptions,
  allChecks: readonly StoredCheck[] = [],
  dropped: DroppedGroups = new Map(),
): Report {
  const summaries = inScope(source, options);
  const runIds = new Set(summaries.map(({ runId }) => runId));
  const checks = allChecks.filter(({ runId }) => runIds.has(runId));
  const steps = stepsOf(summaries);
  const chosen = asked(source, options);
  const { pass_at: ks, group_by: key } = options;
  if (key !== undefined && !chosen) requireKey(key, summaries, source.stores);
  const figures = figuresOf(summaries, ks);
  const incidents = chosen ? [] : findIncidents(steps.map((step) => step.summaries));
  const found = incidents
    .slice(0, MOST_COMPARISONS)
    .map(({ split: { start, at, end }, changes }) =>
      comparison(sideOf(steps.slice(start, at)), sideOf(steps.slice(at, end)), changes, ks, steps[at]),
    );
  return {
    comparisons: chosen ? [chosen] : found,
    figures,
    runs: byRun(summaries).map(([id, some]) => ({
      run_id: id,
      name: source.runs.get(id ?? "")?.name ?? null,
      setups: [...new Set(some.map(({ setup }) => setup))].slice(0, MOST_SETUPS).map(snakeKeys),
      figures: figuresOf(some, ks),
    })),
    steps: steps.map((step) => ({ version: step.version, run_id: step.runId, figures: figuresOf(step.summaries, ks) })),
    ...(options.by_task && { tasks: taskLines(summaries) }),
    ...(key !== undefined && { by_metadata: figuresBy(key, summaries, source.stores, figures) }),
    dropped: droppedAmong(summaries, dropped),
    logprob_gaps: gapsOf(checks),
    logprob_faults: faultsOf(checks),
    notes: [
      ...notesOn(summaries, source.summaries, incidents.length - found.length),
      ...(chosen ? [] : (ks ?? []))
        .filter((k) => !figures.pass_at_k.some((each) => each.k === k))
        .map((k) => `There is no pass@${k}, since no task has ${k} rewards outside forks.`),
    ],
  };
}
