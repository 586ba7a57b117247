// Reads a finished group's episodes back from the store, with their age.

import type { SessionResult } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { sessionResult } from "../../gateway/store/reports.js";
import type { SessionStore } from "../../gateway/store/store.js";
import type { Gateways } from "../../runner/gateways/gateways.js";
import type { GroupRecord } from "../../runner/ledger/groups.js";
import type { AttemptRecord, Ledger } from "../../runner/ledger/ledger.js";
import { type Episode, episodesOf } from "../../runner/task/episodes.js";
import type { EndedEpisode } from "./delivery.js";
import type { GroupSpec } from "./group-spec.js";

/** The weight updates so far, if that is known. Shards share one count. */
export type ResumeCount = number | undefined;

const noAttemptAt = ({ id, runId, groupId, task }: Episode): AttemptRecord => ({
  ...{ episodeId: id, attempt: 0, runId, groupId, taskId: task.id, gateway: null, sessionId: null },
  ...{ outcome: null, reward: null, detail: null, rewardInfo: null, rowCount: null, warnings: null },
});

export class EndedEpisodes {
  constructor(
    private readonly ledger: Ledger,
    private readonly gateways: Gateways,
    /** Those of the gateway that shares the store, if there has been one. */
    private readonly sessions: SessionStore | undefined,
  ) {}

  /** One that cannot be read comes too, with its problem. */
  *of({ id, spec }: GroupRecord<GroupSpec>, resumes: ResumeCount): Generator<EndedEpisode> {
    for (const episode of episodesOf({ ...spec, id, runId: "" })) {
      let attempt: AttemptRecord | undefined;
      try {
        attempt = this.ledger.lastAttempt(episode.id);
        if (!attempt) throw new Error("it is not in the ledger");
        yield this.read(attempt, resumes);
      } catch (error) {
        const problem = `episode ${episode.id} cannot be read: ${messageOf(error)}`;
        yield { attempt: attempt ?? noAttemptAt(episode), session: null, staleness: null, problem };
      }
    }
  }

  private read(attempt: AttemptRecord, resumes: ResumeCount): EndedEpisode {
    const session = this.sessionOf(attempt);
    const before = session?.oldest_resumes ?? null;
    const now = this.gateways.called(attempt.gateway).length > 0 ? resumes : undefined;
    // A count that has fallen was begun anew.
    return { attempt, session, staleness: before !== null && now !== undefined && now >= before ? now - before : null };
  }

  private sessionOf(attempt: AttemptRecord): SessionResult | null {
    const { sessions } = this;
    const record = attempt.gateway === null && attempt.sessionId && sessions?.session(attempt.sessionId);
    const result = sessions && record ? sessionResult(sessions, record) : this.ledger.outputs(attempt)?.session;
    if (attempt.rowCount && !result?.trajectories.length) throw new Error("its session is not in the store");
    return result ?? null;
  }
}
