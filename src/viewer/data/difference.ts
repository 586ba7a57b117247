// Two runs or steps compared, as `rollcage report --before --after` compares them.
import { ApiError } from "../../../common/http/errors.js";
import type { EpisodeSummary } from "../../records/summary.js";
import { differenceOf } from "../../report/difference.js";
import { changesBetween } from "../../report/incidents.js";
import type { ComparedSide, DifferenceDetail } from "../api.js";
import type { Query } from "../queries.js";
import type { Snapshot } from "./snapshot.js";

function sideOf(snapshot: Snapshot, run: string, step: number | undefined): [ComparedSide, EpisodeSummary[]] {
  const whole = snapshot.scope(run);
  const steps = whole.series.step().map(([label]) => label);
  if (step !== undefined && step > steps.length) throw new ApiError("not_found", `the run ${run} has no step ${step}`);
  const part = whole.part({ by: "step", from: step?.toString() });
  return [{ steps, health: part.health() }, part.summaries.filter(({ outcome }) => outcome !== null)];
}

export function differenceDetail(snapshot: Snapshot, query: Query<"difference">): DifferenceDetail {
  const [before, earlier] = sideOf(snapshot, query.before, query.before_step);
  const [after, later] = sideOf(snapshot, query.after, query.after_step);
  return { before, after, difference: differenceOf(earlier, later), changes: changesBetween(earlier, later) };
}
