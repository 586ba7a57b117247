// Episodes and groups, as lines of a table.
import { type EpisodeFacts, isFailure } from "../../records/facts.js";
import { meanOf } from "../../report/figures.js";
import type { EpisodeLine, GroupLine } from "../api.js";

/** Stands for the run of the sessions that have none. A real run's id is hexadecimal. */
export const NO_RUN = "sessions";
export const MAX_MEMBERS = 64;

export type GroupFigures = Omit<GroupLine, "members"> & { readonly facts: readonly EpisodeFacts[] };

/** A session's whole id permits sampling, so half of it names the session here. */
export const idOf = ({ key, episodeId }: EpisodeFacts): string => (episodeId === null ? key.slice(0, 16) : key);
export const runOf = ({ runId }: EpisodeFacts): string => runId ?? NO_RUN;
export const outcomeOf = ({ outcome }: EpisodeFacts): string => outcome ?? "running";
export const endedSession = ({ sessionId, calls }: EpisodeFacts): string | null => (calls ? sessionId : null);
export const msOf = ({ startedAt, endedAt }: EpisodeFacts): number | null => endedAt && endedAt - startedAt;

export function episodeLine(facts: EpisodeFacts): EpisodeLine {
  const { attempt, replaced, reward, version, calls } = facts;
  return {
    id: idOf(facts),
    name: facts.episodeId ?? idOf(facts),
    attempt,
    replaced,
    run: runOf(facts),
    group: facts.groupId,
    task: facts.taskId,
    outcome: outcomeOf(facts),
    failed: isFailure(facts),
    reward,
    version,
    turns: calls?.turns ?? null,
    rows: facts.outcome === null ? null : facts.rows,
    tokens: calls?.trainedTokens ?? null,
    ms: msOf(facts),
    started: facts.startedAt,
  };
}

/** Takes a group's last attempts, earliest first. */
export function groupFigures(id: string, facts: readonly EpisodeFacts[]): GroupFigures {
  const ranked = facts.filter(({ reward }) => reward !== null).sort((a, b) => Number(b.reward) - Number(a.reward));
  const [[first], [best], worst] = [facts, ranked, ranked.slice(1).at(-1)];
  const spread = best && worst ? Number(best.reward) - Number(worst.reward) : null;
  return {
    id,
    facts,
    run: first ? runOf(first) : NO_RUN,
    task: first?.taskId ?? null,
    episodes: facts.length,
    reward: meanOf(ranked, ({ reward }) => reward),
    spread,
    extremes: best && worst && spread ? [idOf(best), idOf(worst)] : null,
    version: facts.findLast(({ version }) => version !== null)?.version ?? null,
    started: first?.startedAt ?? 0,
  };
}

export const groupLine = ({ facts, ...figures }: GroupFigures): GroupLine => ({
  ...figures,
  members: facts.slice(0, MAX_MEMBERS).map(episodeLine),
});
