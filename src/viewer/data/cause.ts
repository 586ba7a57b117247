// Why an episode ended as it did.
import { withoutColour } from "../../../common/escape.js";
import type { StoredEpisode } from "../../records/episode.js";
import { logOfCause, meaningOf } from "../../records/explain.js";
import type { EpisodeSummary } from "../../records/summary.js";
import { isPass } from "../../report/scores.js";
import type { Cause } from "../api.js";

const [LAST_LINES, LAST_CHARS] = [10, 1000];

const endOf = (log: string): string =>
  withoutColour(log).trimEnd().slice(-LAST_CHARS).split("\n").slice(-LAST_LINES).join("\n").toWellFormed();

/** Null while it runs, and for a session with no runner that lost no call. */
export function causeOf(summary: EpisodeSummary, stored: StoredEpisode): Cause | null {
  const { outcome, reward } = summary;
  const meaning = meaningOf(outcome) ?? null;
  const detail = (stored.attempt?.detail ?? summary.detail) || null;
  if (meaning === null && detail === null) return null;
  const { logs = {} } = stored.outputs() ?? {};
  const isGraded = reward !== null && logs.grading !== undefined;
  const hasPassed = outcome === "completed" && reward !== null && isPass(reward);
  const stage = hasPassed ? undefined : logOfCause(outcome, logs);
  const text = stage && endOf(logs[stage] ?? "");
  return {
    meaning,
    detail: isGraded ? null : detail,
    verdict: isGraded ? detail : null,
    hasPassed,
    log: stage && text ? { stage, text } : null,
  };
}
