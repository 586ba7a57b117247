// Episodes and groups, as lines of a table.
import { type EpisodeSummary, isFailure } from "../../records/summary.js";
import { type Health, meanOf } from "../../report/figures.js";
import type { EpisodeLine, GroupLine } from "../api.js";

/** Stand for the runs of the sessions that have none, by purpose. A real run's id is hexadecimal. */
export const NO_RUN = { train: "sessions", eval: "eval-sessions" } as const;
export const MAX_MEMBERS = 64;

export type GroupFigures = Omit<GroupLine, "members"> & { readonly summaries: readonly EpisodeSummary[] };

/** A session's whole id permits sampling, so half of it names the session here. */
export const idOf = ({ key, episodeId }: EpisodeSummary): string => (episodeId === null ? key.slice(0, 16) : key);
export const runOf = ({ runId, purpose }: EpisodeSummary): string => runId ?? NO_RUN[purpose];
export const outcomeOf = ({ outcome }: EpisodeSummary): string => outcome ?? "running";
export const endedSession = ({ sessionId, calls }: EpisodeSummary): string | null => (calls ? sessionId : null);
export const msOf = ({ startedAt, endedAt }: EpisodeSummary): number | null => endedAt && endedAt - startedAt;
/** So that the parts of a whole have the same pass@k as it has. */
export const ksOf = ({ passAtK }: Health): number[] => passAtK.map(({ k }) => k);

export function episodeLine(episode: EpisodeSummary): EpisodeLine {
  const { attempt, replaced, reward, version, calls } = episode;
  return {
    id: idOf(episode),
    name: episode.episodeId ?? idOf(episode),
    attempt,
    replaced,
    run: runOf(episode),
    group: episode.groupId,
    task: episode.taskId,
    outcome: outcomeOf(episode),
    failed: isFailure(episode),
    reward,
    version,
    turns: calls?.turns ?? null,
    rows: episode.outcome === null ? null : episode.rows,
    tokens: calls?.trainedTokens ?? null,
    ms: msOf(episode),
    started: episode.startedAt,
  };
}

/** Takes a group's last attempts, earliest first. */
export function groupFigures(id: string, summaries: readonly EpisodeSummary[]): GroupFigures {
  const ranked = summaries.filter(({ reward }) => reward !== null).sort((a, b) => Number(b.reward) - Number(a.reward));
  const [[first], [best], worst] = [summaries, ranked, ranked.slice(1).at(-1)];
  const spread = best && worst ? Number(best.reward) - Number(worst.reward) : null;
  return {
    id,
    summaries,
    run: first ? runOf(first) : NO_RUN.train,
    task: first?.taskId ?? null,
    episodes: summaries.length,
    reward: meanOf(ranked, ({ reward }) => reward),
    spread,
    extremes: best && worst && spread ? [idOf(best), idOf(worst)] : null,
    version: summaries.findLast(({ version }) => version !== null)?.version ?? null,
    started: first?.startedAt ?? 0,
  };
}

export const groupLine = ({ summaries, ...figures }: GroupFigures): GroupLine => ({
  ...figures,
  members: summaries.slice(0, MAX_MEMBERS).map(episodeLine),
});
