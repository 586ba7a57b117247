// The lists of episodes and of groups.
import type { EpisodeSummary } from "../../records/summary.js";
import type { EpisodeListing, GroupListing } from "../api.js";
import type { Query } from "../queries.js";
import { endedSession, episodeLine, type GroupFigures, groupLine, idOf, msOf, outcomeOf } from "./lines.js";
import { isInRange, pageOf, type SortKey, sorted } from "./listing.js";
import type { Scope } from "./scope.js";
import { hasWords, type TranscriptSearch } from "./search.js";
import type { Snapshot } from "./snapshot.js";

const EPISODE_KEYS: Readonly<Record<Query<"episodes">["sort"], (episode: EpisodeSummary) => SortKey>> = {
  started: ({ startedAt }) => startedAt,
  task: ({ taskId }) => taskId,
  outcome: outcomeOf,
  reward: ({ reward }) => reward,
  version: ({ version }) => version,
  turns: ({ calls }) => calls?.turns ?? null,
  rows: ({ rows, outcome }) => (outcome === null ? null : rows),
  tokens: ({ calls }) => calls?.trainedTokens ?? null,
  ms: msOf,
};

const TRAITS: Readonly<Record<NonNullable<Query<"episodes">["has"]>, (episode: EpisodeSummary) => unknown>> = {
  branches: ({ rows }) => rows > 1,
  malformed: ({ calls }) => calls?.malformedCalls,
  length: ({ calls }) => calls?.lengthStops,
  overflow: ({ calls }) => calls?.overflows,
  replaced: ({ replaced }) => replaced,
};

export function listEpisodes(snapshot: Snapshot, query: Query<"episodes">, search: TranscriptSearch): EpisodeListing {
  const { group, task, outcome, has, said, figure } = query;
  const whole = snapshot.scope(query.run);
  const { summaries } = whole.part(query);
  const matches = hasWords(query.q ?? "", (each: EpisodeSummary) => [
    idOf(each),
    each.taskId,
    each.groupId,
    endedSession(each),
    each.outcome,
    each.detail,
  ]);
  // Retries would otherwise hide the failures that someone who asks for an outcome is looking for.
  const showsReplaced = has === "replaced" || outcome !== undefined || figure !== undefined;
  const chosen = summaries.filter(
    (each) =>
      (!each.replaced || showsReplaced) &&
      (group === undefined || each.groupId === group) &&
      (task === undefined || each.taskId === task) &&
      (outcome === undefined || outcomeOf(each) === outcome) &&
      (has === undefined || TRAITS[has](each)) &&
      isInRange(each.reward, query) &&
      matches(each),
  );
  const ordered = sorted(chosen, EPISODE_KEYS[query.sort], query);
  const { found, unsearched } = said ? search.among(snapshot.stores, ordered, said) : { found: ordered, unsearched: 0 };
  const counted = figure === undefined ? null : summaries.length;
  return { ...pageOf(whole, query, found, episodeLine), counted, outcomes: whole.outcomes(), unsearched };
}

/** A group can span two versions. A figure counts the part of it that a point has, and any other list shows it whole. */
function groupsIn(whole: Scope, query: Query<"groups">): readonly GroupFigures[] {
  const part = whole.part(query);
  if (query.figure === "signal") return part.groups().filter(({ spread }) => spread !== null);
  if (part === whole) return whole.groups();
  const ids = new Set(part.summaries.map(({ groupId }) => groupId));
  return whole.groups().filter(({ id }) => ids.has(id));
}

export function listGroups(snapshot: Snapshot, query: Query<"groups">): GroupListing {
  const { signal, sort, figure } = query;
  const whole = snapshot.scope(query.run);
  const groups = groupsIn(whole, query);
  const matches = hasWords(query.q ?? "", ({ id, task }: GroupFigures) => [id, task]);
  const chosen = groups.filter(
    (each) =>
      (signal === undefined || (signal === "equal" ? each.spread === 0 : each.extremes !== null)) &&
      isInRange(each.reward, query) &&
      matches(each),
  );
  const ordered = sorted(chosen, (each) => each[sort], query);
  return { ...pageOf(whole, query, ordered, groupLine), counted: figure === undefined ? null : groups.length };
}
