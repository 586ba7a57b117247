// Reads a finished group's episodes back from the store, with their age.
import { sessionResult } from "../../gateway/store/reports.js";
import type { SessionStore } from "../../gateway/store/store.js";
import type { GroupRecord } from "../../runner/group-ledger.js";
import type { AttemptRecord } from "../../runner/ledger.js";
import { addressInLedger, type Pipeline } from "../../runner/pipeline.js";
import { episodeIdOf } from "../../runner/plan.js";
import type { SessionResult } from "../shared/api.js";
import type { EndedEpisode } from "./delivery.js";
import type { GroupSpec } from "./group-spec.js";

/** Each gateway's count of resumes, by its address in the ledger. */
export type ResumeCounts = ReadonlyMap<string | null, number>;

export class EndedEpisodes {
  private readonly resumes = new Map<string | null, number>();

  constructor(
    private readonly pipeline: Pipeline,
    /** Those of the gateway that shares the store, if there has been one. */
    private readonly sessions: SessionStore | undefined,
  ) {}

  /** Trainers resume all shards together, so one that does not answer is taken to have kept up with the others. */
  async countResumes(): Promise<ResumeCounts> {
    const asked = this.pipeline.gateways.map(async (gateway) => {
      const status = await gateway.weights().catch(() => undefined);
      return { address: addressInLedger(gateway, this.pipeline), now: status?.resumes };
    });
    const counts = (await Promise.all(asked)).map((each) => ({ ...each, before: this.resumes.get(each.address) }));
    const advance = Math.max(0, ...counts.map(({ now, before }) => (now === undefined ? 0 : now - (before ?? now))));
    for (const { address, now, before } of counts)
      if (now !== undefined || before !== undefined) this.resumes.set(address, now ?? (before ?? 0) + advance);
    return this.resumes;
  }

  of({ id, spec }: GroupRecord<GroupSpec>, resumes: ResumeCounts): EndedEpisode[] {
    return Array.from({ length: spec.n }, (_, at) => {
      const attempt = this.pipeline.ledger.lastAttempt(episodeIdOf(id, at));
      if (!attempt) throw new Error(`the ledger has no episode ${at} of the group ${id}`);
      const session = this.sessionOf(attempt);
      const [before, now] = [session?.oldest_resumes ?? null, resumes.get(attempt.gateway)];
      // A count that has fallen is that of a gateway with a new store.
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
