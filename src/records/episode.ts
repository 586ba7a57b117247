// All that the stores hold of one episode: its rows, its messages and its logs.
import { type ForkSource, type SessionResult, standingReward } from "../../common/api.js";
import { once } from "../../common/async.js";
import { InputError } from "../../common/errors.js";
import { TRIAL } from "../../common/trial.js";
import { sessionResult } from "../../gateway/store/reports.js";
import { SESSIONS_FILE, type SessionRecord, type SessionStore } from "../../gateway/store/store.js";
import { type Transcript, trainedChains, transcriptOf } from "../../gateway/store/transcripts.js";
import type { Turn } from "../../gateway/turn/types.js";
import type { AttemptOutputs, AttemptRecord, Ledger } from "../../runner/ledger/ledger.js";
import type { AgentWork } from "../../runner/task/outcome.js";
import type { Run } from "./filter.js";
import { type Joined, placeOf } from "./join.js";

/** What is known of an episode without reading its turns. */
export interface EpisodeHeader extends Pick<SessionResult, "reward" | "reward_info"> {
  readonly episode_id: string | null;
  readonly group_id: string | null;
  readonly task_id: string | null;
  readonly outcome: string | null;
  readonly run_id: string | null;
  readonly purpose: string;
  readonly attempt: number | null;
  readonly session_id: string | null;
  readonly forked_from?: ForkSource;
  /** Its task's, if that has any. */
  readonly metadata?: unknown;
}

export interface ExportedEpisode
  extends EpisodeHeader,
    Pick<SessionResult, "trajectories" | "conversations" | "images" | "excluded"> {
  /** Null when the episode got no session. */
  readonly has_tokens: boolean | null;
}

export interface StoredEpisode {
  readonly header: EpisodeHeader;
  /** Built on first use. Its routes and images' files are read only when their `data` is. */
  readonly exported: ExportedEpisode;
  /** Both are undefined for a session with no runner. */
  readonly attempt: AttemptRecord | undefined;
  readonly run: Run | undefined;
  /** Undefined when there is none, or none of the stores holds it. So is then what the next three give. */
  readonly session: SessionRecord | undefined;
  /** Reads on one snapshot, since an open session gains turns. */
  inSession<T>(read: (store: SessionStore, session: SessionRecord) => T): T | undefined;
  turns(): Turn[] | undefined;
  transcripts(): Transcript[] | undefined;
  /** From its session, or else the copy that a runner keeps when another gateway holds that. */
  result(): SessionResult | undefined;
  /** Only that copy. */
  copy(): SessionResult | undefined;
  outputs(): AttemptOutputs | undefined;
  work(): AgentWork | undefined;
}

export function nameOf({ episode_id, task_id, session_id }: EpisodeHeader): string {
  return episode_id ? `episode ${episode_id} (${task_id})` : `session ${session_id}`;
}

export function storedEpisode(joined: Joined, run?: Run, ledger?: Ledger, store?: SessionStore): StoredEpisode {
  const attempt = joined.attempt && ledger?.attempt(joined.attempt);
  const session = joined.session && store?.session(joined.session.id);
  const posted = session?.rewardInfo ?? null;
  const { groupId, taskId } = placeOf(joined);
  const metadata = attempt && ledger?.taskMetadata(attempt.groupId);
  const header: EpisodeHeader = {
    episode_id: attempt?.episodeId ?? null,
    group_id: groupId,
    task_id: taskId,
    outcome: attempt?.outcome ?? null,
    // The ledger wins: a runner can post a reward, and then die before it records the episode.
    reward: attempt ? attempt.reward : standingReward(posted, store && session ? store.faults(session.id) : []),
    reward_info: attempt ? attempt.rewardInfo : posted,
    run_id: attempt?.runId ?? null,
    purpose: joined.standing === "trial" ? TRIAL : ((run ?? joined.session)?.purpose ?? "train"),
    attempt: attempt?.attempt ?? null,
    session_id: attempt?.sessionId ?? session?.id ?? null,
    ...(attempt?.forkedFrom && { forked_from: attempt.forkedFrom }),
    ...(metadata !== undefined && { metadata }),
  };
  const inSession: StoredEpisode["inSession"] = (read) =>
    store && session && (session.finalized ? read(store, session) : store.atomically(() => read(store, session)));
  const outputs = (): AttemptOutputs | undefined => attempt && ledger?.outputs(attempt);
  const copy = (): SessionResult | undefined => attempt && ledger?.copy(attempt);
  const result = (): SessionResult | undefined => inSession(sessionResult) ?? copy();
  const exported = once((): ExportedEpisode => {
    const found = result();
    if (!found && attempt?.rowCount)
      throw new InputError(`--store: the session of episode ${attempt.episodeId} is missing from ${SESSIONS_FILE}`);
    const { has_tokens = null, conversations, images, trajectories = [], excluded = [] } = found ?? {};
    return { ...header, has_tokens, conversations, trajectories, images, excluded };
  });
  return {
    header,
    get exported() {
      return exported();
    },
    attempt,
    run,
    session,
    inSession,
    turns: () => inSession((held, { id }) => held.turns(id)),
    transcripts: once(() =>
      inSession((held, record) => trainedChains(held, record).map((chain) => transcriptOf(held, record.id, chain))),
    ),
    result,
    copy,
    outputs,
    work: () => attempt && ledger?.work(attempt),
  };
}
