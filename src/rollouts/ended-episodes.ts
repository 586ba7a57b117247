// Reads a finished group's episodes back from the store, with their age.
import { GatewayError } from "../../gateway/errors.js";
import { sessionResult } from "../../gateway/store/reports.js";
import type { SessionStore } from "../../gateway/store/store.js";
import type { GroupRecord } from "../../runner/group-ledger.js";
import type { AttemptRecord } from "../../runner/ledger.js";
import { addressInLedger, type Pipeline } from "../../runner/pipeline.js";
import { episodeIdOf } from "../../runner/plan.js";
import type { SessionResult } from "../shared/api.js";
import { messageOf } from "../shared/errors.js";
import type { EndedEpisode } from "./delivery.js";
import type { GroupSpec } from "./group-spec.js";

/** Each gateway's count of resumes, or why it did not say. */
export type ResumeCounts = ReadonlyMap<string | null, number | string>;

export class EndedEpisodes {
  constructor(
    private readonly pipeline: Pipeline,
    /** Those of the gateway that shares the store, if there has been one. */
    private readonly sessions: SessionStore | undefined,
  ) {}

  async countResumes(): Promise<ResumeCounts> {
    const counts = this.pipeline.gateways.map(async (gateway) => {
      const count = await gateway.weights().then(({ resumes }) => resumes, messageOf);
      return [addressInLedger(gateway, this.pipeline), count] as const;
    });
    return new Map(await Promise.all(counts));
  }

  of({ id, spec }: GroupRecord<GroupSpec>, resumes: ResumeCounts): EndedEpisode[] {
    return Array.from({ length: spec.n }, (_, at) => {
      const attempt = this.pipeline.ledger.lastAttempt(episodeIdOf(id, at));
      if (!attempt) throw new Error(`the ledger has no episode ${at} of the group ${id}`);
      const session = this.sessionOf(attempt);
      const [then, now] = [session?.oldest_resumes ?? null, resumes.get(attempt.gateway)];
      if (typeof now === "string" && then !== null && attempt.reward !== null && spec.maxStaleness !== null)
        throw new GatewayError("gateway_failed", `the staleness of the group ${id} cannot be told: ${now}`);
      // A count that has fallen is that of a gateway with a new store.
      return {
        attempt,
        session,
        staleness: then !== null && typeof now === "number" && now >= then ? now - then : null,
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
