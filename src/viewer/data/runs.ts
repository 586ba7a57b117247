// A run's figures, whole and along a chart's axis.
import { healthOf } from "../../report/figures.js";
import { faultsOf, faultText, gapsOf } from "../../report/gaps.js";
import type { RunDetail, RunLine, RunPoint } from "../api.js";
import type { Axis, Query } from "../queries.js";
import { ksOf, NO_RUN } from "./lines.js";
import { labelOf, type Series } from "./scope.js";
import type { Snapshot } from "./snapshot.js";

/** Past these, neighbours share a point. A single group says little, so they share sooner. */
const MAX_POINTS: Readonly<Record<Axis, number>> = { step: 400, group: 40 };
const MAX_GAPS = 400;

export const runName = ({ runs }: Snapshot, id: string): string =>
  id === NO_RUN.train || id === NO_RUN.eval ? "Sessions with no runner" : (runs.get(id)?.name ?? id);

function runLine(snapshot: Snapshot, id: string): RunLine {
  const { summaries, health } = snapshot.scope(id);
  const latest = summaries.at(-1);
  return {
    id,
    name: runName(snapshot, id),
    purpose: latest?.purpose ?? "train",
    model: latest?.setup.model ?? null,
    lastAt: latest?.startedAt ?? 0,
    health: health(),
  };
}

export const runLines = (snapshot: Snapshot): RunLine[] =>
  [...snapshot.scopes().keys()].map((id) => runLine(snapshot, id)).sort((a, b) => b.lastAt - a.lastAt);

function pointsOf(series: Series, most: number, ks: readonly number[]): RunPoint[] {
  const size = Math.ceil(series.length / most);
  return Array.from({ length: Math.ceil(series.length / size) }, (_, at) => {
    const part = series.slice(at * size, (at + 1) * size);
    const health = healthOf(
      part.flatMap(([, summaries]) => summaries),
      ks,
    );
    return { from: at * size + 1, to: at * size + part.length, label: labelOf(part), health };
  }).filter(({ health }) => health.attempts > 0);
}

/** An open page keeps asking, and a store with no news has the same series. */
const charted = new WeakMap<Series, RunPoint[]>();

export function runDetail(snapshot: Snapshot, { run, by: asked }: Query<"run">): RunDetail {
  const { summaries, series, health } = snapshot.scope(run);
  const isByVersion = asked ? asked === "version" : summaries.some(({ version }) => version !== null);
  const by = isByVersion ? "step" : "group";
  const points = charted.get(series[by]()) ?? pointsOf(series[by](), MAX_POINTS[by], ksOf(health()));
  charted.set(series[by](), points);
  const settings = snapshot.runs.get(run)?.settings ?? {};
  const checks = snapshot.stores.logprobChecks().filter(({ runId }) => runId === run);
  return {
    ...runLine(snapshot, run),
    settings,
    by,
    points,
    gaps: gapsOf(checks).slice(-MAX_GAPS),
    gapFaults: faultsOf(checks).map(faultText),
  };
}
