// A set of episodes, and the parts of it that a chart's point or a link stands for.
import { once } from "../../../common/async.js";
import { groupBy } from "../../../common/group-by.js";
import { type EpisodeSummary, isFailure } from "../../records/summary.js";
import { byMetadata, type MetadataSource, metadataKeys, taskLines } from "../../report/breakdown.js";
import { byVersion, healthOf, isPlayed } from "../../report/figures.js";
import { scoredAmong } from "../../report/scores.js";
import { stepsOf } from "../../report/steps.js";
import type { Figure, PartQuery } from "../queries.js";
import { groupFigures, outcomeOf } from "./lines.js";

type Episodes = readonly EpisodeSummary[];

/** Episodes under their labels along an axis. */
export type Series = readonly (readonly [label: string, Episodes])[];

const hasEnded = ({ outcome, replaced }: EpisodeSummary): boolean => outcome !== null && !replaced;
const hasReward = ({ reward }: EpisodeSummary): boolean => reward !== null;
const ended =
  (has: (episode: EpisodeSummary) => boolean) =>
  (all: Episodes): Episodes =>
    all.filter((each) => hasEnded(each) && has(each));

/** The episodes that `healthOf` takes each figure over. */
const COUNTED_IN: Readonly<Record<Figure, (all: Episodes) => Episodes>> = {
  ended: (all) => all.filter(hasEnded),
  scored: scoredAmong,
  reward: (all) => scoredAmong(all).filter(hasReward),
  outcomes: (all) => all.filter((each) => hasEnded(each) || isFailure(each)),
  signal: ended(hasReward),
  setup: ended(({ stageMs }) => stageMs.setup !== undefined),
  model: ended(({ calls }) => calls !== null),
  agent: ended(({ stageMs }) => stageMs.agent !== undefined),
  grading: ended(({ stageMs }) => stageMs.grading !== undefined),
  rows: ended(isPlayed),
  calls: ended((each) => isPlayed(each) && each.calls !== null),
};

/** Each thing that follows from the episodes is worked out on first use. */
export class Scope {
  readonly health = once(() => healthOf(this.summaries));
  readonly outcomes = once(() => [...new Set(this.summaries.map(outcomeOf))].sort());
  readonly tasks = once(() => taskLines(this.summaries));
  readonly keys = once(() => metadataKeys(this.summaries, this.stores));
  readonly groups = once(() => {
    const latest = this.summaries.filter(({ groupId, replaced }) => groupId !== null && !replaced);
    return [...groupBy(latest, ({ groupId }) => String(groupId))].map(([id, summaries]) => groupFigures(id, summaries));
  });
  readonly series: Readonly<Record<PartQuery["by"], () => Series>> = {
    version: once(() => byVersion(this.summaries).map(([version, some]) => [String(version ?? "unknown"), some])),
    step: once(() =>
      stepsOf(this.summaries).map(({ version, summaries }) => [String(version ?? "unknown"), summaries]),
    ),
    group: once(() => {
      const groups = groupBy(this.summaries, ({ groupId, key }) => groupId ?? key);
      return [...groups.values()].map((some, at) => [`${at + 1}`, some]);
    }),
  };
  private lastValues: { key: string; values: ReturnType<typeof byMetadata> } | undefined;

  constructor(
    readonly summaries: Episodes,
    private readonly stores: MetadataSource,
  ) {}

  /** By what their tasks' metadata has under the key. */
  values(key: string): ReturnType<typeof byMetadata> {
    if (this.lastValues?.key !== key) this.lastValues = { key, values: byMetadata(this.summaries, key, this.stores) };
    return this.lastValues.values;
  }

  /** With nothing to narrow it, this is itself. */
  part({ by, from, to = from, key, value, figure }: PartQuery): Scope {
    let part: Scope = to === undefined ? this : this.of(this.stretch(by, from, to).flatMap(([, some]) => some));
    if (key !== undefined && value !== undefined)
      part = this.of(part.values(key).find(([each]) => JSON.stringify(each) === value)?.[1] ?? []);
    return figure === undefined ? part : this.of(COUNTED_IN[figure](part.summaries));
  }

  /** Versions that are numbers need not occur, and names must. */
  stretch(by: PartQuery["by"], from: string | undefined, to: string): Series {
    const series = this.series[by]();
    const isInside = (number: number): boolean => number >= Number(from ?? -Infinity) && number <= Number(to);
    if (by !== "version") return series.filter((_, at) => isInside(at + 1));
    const placeOf = (wanted: string): number => series.findIndex(([label]) => label === wanted);
    const [start, end] = [from === undefined ? 0 : placeOf(from), placeOf(to)];
    return start < 0 || end < 0 ? series.filter(([label]) => isInside(Number(label))) : series.slice(start, end + 1);
  }

  private of(summaries: Episodes): Scope {
    return new Scope(summaries, this.stores);
  }
}

/** Of neighbours on an axis. */
export const labelOf = (series: Series): string =>
  [...series.slice(0, 1), ...series.slice(1).slice(-1)].map(([label]) => label).join("–");
