// Reads a finished group's episodes back from the store, with their age.
import { sessionResult } from "../../gateway/store/reports.js";
import type { SessionStore } from "../../gateway/store/store.js";
import type { GroupRecord } from "../../runner/group-ledger.js";
import type { AttemptRecord } from "../../runner/ledger.js";
import { gatewaysCalled, type Pipeline } from "../../runner/pipeline.js";
import { episodeIdOf } from "../../runner/plan.js";
import type { SessionResult } from "../shared/api.js";
import type { EndedEpisode } from "./delivery.js";
import type { GroupSpec } from "./group-spec.js";

/** The weight updates so far, if that is known. Shards share one count. */
export type ResumeCount = number | undefined;

export class EndedEpisodes {
  constructor(
    private readonly pipeline: Pipeline,
    /** Those of the gateway that shares the store, if there has been one. */
    private readonly sessions: SessionStore | undefined,
  ) {}

  async countResumes(): Promise<ResumeCount> {
    const { gateways, shards } = this.pipeline;
    return shards ? shards.countUpdates() : (await gateways[0]?.weights().catch(() => null))?.resumes;
  }

  of({ id, spec }: GroupRecord<GroupSpec>, resumes: ResumeCount): EndedEpisode[] {
    return Array.from({ length: spec.n }, (_, at) => {
      const attempt = this.pipeline.ledger.lastAttempt(episodeIdOf(id, at));
      if (!attempt) throw new Error(`the ledger has no episode ${at} of the group ${id}`);
      const session = this.sessionOf(attempt);
      const before = session?.oldest_resumes ?? null;
      const now = gatewaysCalled(attempt.gateway, this.pipeline).length > 0 ? resumes : undefined;
      // A count that has fallen was begun anew.
      return {
        attempt,
        session,
        staleness: before !== null && now !== undefined && now >= before ? now - before : null,
      };
    });
  }

  private sessionOf(attempt: AttemptRecord): SessionResult | null {
    const { sessions } = this;
    const record = attempt.gateway === null && attempt.sessionId && sessions?.session(attempt.sessionId);
    const result =
      sessions && record ? sessionResult(sessions, record) : this.pipeline.ledger.outputs(attempt)?.session;
    if (!result && attempt.rowCount) throw new Error(`the session of episode ${attempt.episodeId} is not in the store`);
    return result ?? null;
  }
}
