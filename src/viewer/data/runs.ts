// A run's figures, whole and along a chart's axis.
import { healthOf } from "../../report/figures.js";
import { faultsOf, faultText, gapsOf } from "../../report/gaps.js";
import type { Axis, Query, RunDetail, RunLine, RunPoint } from "../api.js";
import { NO_RUN } from "./lines.js";
import type { Series, Snapshot } from "./snapshot.js";

/** Past these, neighbours share a point. A single group says little, so they share sooner. */
const MAX_POINTS: Readonly<Record<Axis, number>> = { version: 400, group: 40 };
const MAX_GAPS = 400;

export const runName = ({ runs }: Snapshot, id: string): string =>
  id === NO_RUN ? "Sessions with no runner" : (runs.get(id)?.name ?? id);

function runLine(snapshot: Snapshot, id: string): RunLine {
  const { summaries, health } = snapshot.scope(id);
  const latest = summaries.at(-1);
  return {
    id,
    name: runName(snapshot, id),
    purpose: snapshot.runs.get(id)?.purpose ?? "train",
    model: latest?.setup.model ?? null,
    lastAt: latest?.startedAt ?? 0,
    health: health(),
  };
}

export const runLines = (snapshot: Snapshot): RunLine[] =>
  [...snapshot.scopes().keys()].map((id) => runLine(snapshot, id)).sort((a, b) => b.lastAt - a.lastAt);

function pointsOf(series: Series, most: number): RunPoint[] {
  const size = Math.ceil(series.length / most);
  return Array.from({ length: Math.ceil(series.length / size) }, (_, at) => {
    const part = series.slice(at * size, (at + 1) * size);
    const health = healthOf(part.flatMap(([, summaries]) => summaries));
    return { from: part[0]?.[0] ?? "", to: part.at(-1)?.[0] ?? "", health };
  }).filter(({ health }) => health.attempts > 0);
}

export function runDetail(snapshot: Snapshot, { run, by: asked }: Query<"run">): RunDetail {
  const { summaries, series } = snapshot.scope(run);
  const by = asked ?? (summaries.some(({ version }) => version !== null) ? "version" : "group");
  const settings = snapshot.runs.get(run)?.settings ?? {};
  const checks = snapshot.stores.logprobChecks().filter(({ runId }) => runId === run);
  return {
    ...runLine(snapshot, run),
    settings,
    by,
    points: pointsOf(series[by](), MAX_POINTS[by]),
    gaps: gapsOf(checks).slice(-MAX_GAPS),
    gapFaults: faultsOf(checks).map(faultText),
  };
}
