// Filters, searches, sorts and pages episodes and groups.
import type { EpisodeSummary } from "../../records/summary.js";
import type { EpisodeListing, GroupLine, Listing, Query } from "../api.js";
import { endedSession, episodeLine, type GroupFigures, groupLine, idOf, msOf, outcomeOf } from "./lines.js";
import { hasWords, type TranscriptSearch } from "./search.js";
import type { Snapshot } from "./snapshot.js";

const PAGE_SIZE = 50;

type SortKey = string | number | null;
type ListQuery = Query<"episodes" | "groups">;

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

/** Numbers come before names, which a run's versions can mix. */
function compare(a: string | number, b: string | number): number {
  if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
  return a < b ? -1 : Number(a > b);
}

/** What has no value comes last in both directions. */
function sorted<T>(items: readonly T[], keyOf: (item: T) => SortKey, { order }: ListQuery): T[] {
  const sign = order === "asc" ? 1 : -1;
  return items
    .map((item) => ({ item, key: keyOf(item) }))
    .sort(({ key: a }, { key: b }) =>
      a === null || b === null ? Number(a === null) - Number(b === null) : sign * compare(a, b),
    )
    .map(({ item }) => item);
}

function pageOf<T, Line>(items: readonly T[], query: ListQuery, lineOf: (item: T) => Line): Listing<Line> {
  const pages = Math.max(Math.ceil(items.length / PAGE_SIZE), 1);
  const page = Math.min(query.page, pages);
  return { lines: items.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE).map(lineOf), total: items.length, page, pages };
}

const isInRange = (reward: number | null, { min, max }: ListQuery): boolean =>
  (min === undefined || (reward !== null && reward >= min)) &&
  (max === undefined || (reward !== null && reward <= max));

export function listEpisodes(snapshot: Snapshot, query: Query<"episodes">, search: TranscriptSearch): EpisodeListing {
  const { group, task, outcome, has, said } = query;
  const scope = snapshot.scope(query.run);
  const matches = hasWords(query.q ?? "", (each: EpisodeSummary) => [
    idOf(each),
    each.taskId,
    each.groupId,
    endedSession(each),
    each.outcome,
    each.detail,
  ]);
  const chosen = scope.between(query).filter(
    (each) =>
      // Retries would otherwise hide the failures that someone who asks for an outcome is looking for.
      (!each.replaced || has === "replaced" || outcome !== undefined) &&
      (group === undefined || each.groupId === group) &&
      (task === undefined || each.taskId === task) &&
      (outcome === undefined || outcomeOf(each) === outcome) &&
      (has === undefined || TRAITS[has](each)) &&
      isInRange(each.reward, query) &&
      matches(each),
  );
  const ordered = sorted(chosen, EPISODE_KEYS[query.sort], query);
  const { found, unsearched } = said ? search.among(snapshot.stores, ordered, said) : { found: ordered, unsearched: 0 };
  return { ...pageOf(found, query, episodeLine), outcomes: scope.outcomes(), unsearched };
}

export function listGroups(snapshot: Snapshot, query: Query<"groups">): Listing<GroupLine> {
  const { signal, sort } = query;
  const scope = snapshot.scope(query.run);
  const among =
    (query.from ?? query.to) === undefined ? null : new Set(scope.between(query).map(({ groupId }) => groupId));
  const matches = hasWords(query.q ?? "", ({ id, task }: GroupFigures) => [id, task]);
  const chosen = scope
    .groups()
    .filter(
      (each) =>
        (among?.has(each.id) ?? true) &&
        (signal === undefined || (signal === "equal" ? each.spread === 0 : each.extremes !== null)) &&
        isInRange(each.reward, query) &&
        matches(each),
    );
  return pageOf(
    sorted(chosen, (each) => each[sort], query),
    query,
    groupLine,
  );
}
