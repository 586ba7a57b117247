// What draws sampled and gave to no trainer.
import { groupBy } from "../../common/group-by.js";
import type { Stores } from "../records/stores.js";
import type { EpisodeSummary } from "../records/summary.js";

export type DroppedGroups = ReturnType<Stores["droppedGroups"]>;

export interface Dropped {
  readonly reason: string;
  readonly groups: number;
  /** In all their attempts, with resumed ones counted once. */
  readonly sampled_tokens: number;
}

/** The commonest reason first. */
export function droppedAmong(summaries: readonly EpisodeSummary[], dropped: DroppedGroups): Dropped[] {
  const attempts = summaries.flatMap(({ source: { attempt }, calls }) => {
    const reason = attempt && dropped.get(attempt.folder)?.get(attempt.groupId);
    const tokens = (calls?.sampledTokens ?? 0) - (calls?.resumedTokens ?? 0);
    return reason ? { reason, group: `${attempt.folder} ${attempt.groupId}`, tokens } : [];
  });
  return [...groupBy(attempts, ({ reason }) => reason)]
    .map(([reason, some]) => ({
      reason,
      groups: new Set(some.map(({ group }) => group)).size,
      sampled_tokens: some.reduce((sum, { tokens }) => sum + tokens, 0),
    }))
    .sort((a, b) => b.groups - a.groups);
}
