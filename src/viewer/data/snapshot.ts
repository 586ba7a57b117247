import { once } from "../../../common/async.js";
import { ApiError } from "../../../common/http/errors.js";
import type { EpisodeFacts, RunFacts } from "../../records/facts.js";
import { byVersion, groupBy, healthOf } from "../../report/figures.js";
import type { Axis, Query } from "../api.js";
import { endedSession, groupFigures, idOf, outcomeOf, runOf } from "./lines.js";

/** Episodes under their labels along a chart's axis. */
export type Series = readonly (readonly [string, readonly EpisodeFacts[]])[];

/** Some episodes, earliest first, and what follows from them. Each part is worked out on first use. */
export class Scope {
  readonly health = once(() => healthOf(this.facts));
  readonly outcomes = once(() => [...new Set(this.facts.map(outcomeOf))].sort());
  readonly groups = once(() => {
    const latest = this.facts.filter(({ groupId, replaced }) => groupId !== null && !replaced);
    return [...groupBy(latest, ({ groupId }) => String(groupId))].map(([id, facts]) => groupFigures(id, facts));
  });
  readonly series: Readonly<Record<Axis, () => Series>> = {
    version: once(() => byVersion(this.facts).map(([version, facts]) => [String(version ?? "unknown"), facts])),
    group: once(() =>
      [...groupBy(this.facts, ({ groupId, key }) => groupId ?? key).values()].map((facts, at) => [`${at + 1}`, facts]),
    ),
  };

  constructor(readonly facts: readonly EpisodeFacts[]) {}

  /** With no `to`, only `from`. Numbers need not be on the axis, and names must. */
  between({ by, from, to = from }: Pick<Query<"episodes">, "by" | "from" | "to">): readonly EpisodeFacts[] {
    if (to === undefined) return this.facts;
    const series = this.series[by]();
    const placeOf = (wanted: string): number => series.findIndex(([label]) => label === wanted);
    const [start, end] = [from === undefined ? 0 : placeOf(from), placeOf(to)];
    const isInside = (label: string): boolean =>
      Number(label) >= Number(from ?? Number.NEGATIVE_INFINITY) && Number(label) <= Number(to);
    const part = start < 0 || end < 0 ? series.filter(([label]) => isInside(label)) : series.slice(start, end + 1);
    return part.flatMap(([, facts]) => facts);
  }
}

/** The stores' episodes at one moment. */
export class Snapshot {
  readonly scopes = once(() => new Map([...groupBy(this.all.facts, runOf)].map(([id, all]) => [id, new Scope(all)])));
  readonly all: Scope;

  constructor(
    facts: readonly EpisodeFacts[],
    readonly runs: ReadonlyMap<string, RunFacts>,
  ) {
    this.all = new Scope(facts);
  }

  scope(run: string | undefined): Scope {
    const scope = run === undefined ? this.all : this.scopes().get(run);
    if (!scope) throw new ApiError("not_found", `the store has no episode of a run ${run}`);
    return scope;
  }

  /** An episode's id from an export gives its last attempt. A session's id works too. */
  episode(id: string): EpisodeFacts {
    const found = this.all.facts.findLast((each) => [idOf(each), each.episodeId, endedSession(each)].includes(id));
    if (!found) throw new ApiError("not_found", `the store has no episode ${id}`);
    return found;
  }
}
