import { once } from "../../../common/async.js";
import { groupBy } from "../../../common/group-by.js";
import { ApiError } from "../../../common/http/errors.js";
import type { StoredEpisode } from "../../records/episode.js";
import type { EpisodeIndex } from "../../records/episode-index.js";
import type { Runs } from "../../records/filter.js";
import type { Stores } from "../../records/stores.js";
import type { EpisodeSummary } from "../../records/summary.js";
import { byVersion, healthOf } from "../../report/figures.js";
import type { Axis, Query } from "../api.js";
import { endedSession, groupFigures, idOf, outcomeOf, runOf } from "./lines.js";

/** Episodes under their labels along a chart's axis. */
export type Series = readonly (readonly [string, readonly EpisodeSummary[]])[];

/** Some episodes, earliest first, and what follows from them. Each part is worked out on first use. */
export class Scope {
  readonly health = once(() => healthOf(this.summaries));
  readonly outcomes = once(() => [...new Set(this.summaries.map(outcomeOf))].sort());
  readonly groups = once(() => {
    const latest = this.summaries.filter(({ groupId, replaced }) => groupId !== null && !replaced);
    return [...groupBy(latest, ({ groupId }) => String(groupId))].map(([id, summaries]) => groupFigures(id, summaries));
  });
  readonly series: Readonly<Record<Axis, () => Series>> = {
    version: once(() => byVersion(this.summaries).map(([version, some]) => [String(version ?? "unknown"), some])),
    group: once(() => {
      const groups = groupBy(this.summaries, ({ groupId, key }) => groupId ?? key);
      return [...groups.values()].map((some, at) => [`${at + 1}`, some]);
    }),
  };

  constructor(readonly summaries: readonly EpisodeSummary[]) {}

  /** With no `to`, only `from`. Numbers need not be on the axis, and names must. */
  between({ by, from, to = from }: Pick<Query<"episodes">, "by" | "from" | "to">): readonly EpisodeSummary[] {
    if (to === undefined) return this.summaries;
    const series = this.series[by]();
    const placeOf = (wanted: string): number => series.findIndex(([label]) => label === wanted);
    const [start, end] = [from === undefined ? 0 : placeOf(from), placeOf(to)];
    const isInside = (label: string): boolean =>
      Number(label) >= Number(from ?? Number.NEGATIVE_INFINITY) && Number(label) <= Number(to);
    const part = start < 0 || end < 0 ? series.filter(([label]) => isInside(label)) : series.slice(start, end + 1);
    return part.flatMap(([, summaries]) => summaries);
  }
}

/** The stores' episodes at one moment. */
export class Snapshot {
  readonly scopes = once(
    () => new Map([...groupBy(this.all.summaries, runOf)].map(([id, all]) => [id, new Scope(all)])),
  );
  readonly all: Scope;
  readonly runs: Runs;
  readonly stores: Stores;

  constructor({ summaries, runs, stores }: EpisodeIndex) {
    this.all = new Scope(summaries);
    this.runs = runs;
    this.stores = stores;
  }

  scope(run: string | undefined): Scope {
    const scope = run === undefined ? this.all : this.scopes().get(run);
    if (!scope) throw new ApiError("not_found", `the store has no episode of a run ${run}`);
    return scope;
  }

  /** An episode's id from an export gives its last attempt. A session's id works too. */
  episode(id: string): { summary: EpisodeSummary; stored: StoredEpisode } {
    const found = this.all.summaries.findLast((each) => [idOf(each), each.episodeId, endedSession(each)].includes(id));
    if (!found) throw new ApiError("not_found", `the store has no episode ${id}`);
    return { summary: found, stored: this.stores.read(found.source) };
  }
}
