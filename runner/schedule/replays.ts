// Chooses what an attempt replays: what the episode's lost attempts had got to, or else the start of a fork's source.
import type { ForkSource } from "../../common/api.js";
import { InputError } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { refusalIn } from "../gateways/client.js";
import type { Gateways, Holder, Placement } from "../gateways/gateways.js";
import type { AttemptKey, AttemptRecord, Ledger } from "../ledger/ledger.js";
import { episodeIdOf, type Group } from "../task/episodes.js";
import { InfrastructureError, type Outcome } from "../task/outcome.js";
import { recordingOf } from "./forks.js";

/** None of these says anything against the replies so far. After any other, the episode starts afresh. */
const RESUMABLE: readonly (Outcome | null)[] = [
  "sandbox_lost",
  "runner_lost",
  "engine_failed",
  "gateway_failed",
  "cancelled",
  "setup_failed",
];

/** An attempt whose session is open, and has made no call. */
export interface Replaying {
  readonly group: Group;
  readonly key: AttemptKey;
  readonly placement: Placement;
  readonly sessionId: string;
  /** Its failure would use up the episode's retries. */
  readonly isLastTry: boolean;
  readonly cancel: AbortSignal;
}

export class Replays {
  constructor(
    private readonly ledger: Ledger,
    private readonly gateways: Gateways,
  ) {}

  /** Gives whether there was something to resume. A session's recording has all that it was itself to replay. */
  async resume({ group, key, placement, sessionId, isLastTry, cancel }: Replaying): Promise<boolean> {
    for (const lost of this.lostAttempts(group, key)) {
      const { provenance } = lost;
      const holder = provenance && (await this.gateways.holderOf(lost.gateway, provenance, cancel));
      if (!holder) continue;
      const part = holder.keptInStep ? {} : { through: provenance.lastProvenReply ?? "" };
      const recording = await holder.gateway.recording(String(lost.sessionId), part).catch(() => undefined);
      if (!recording) continue;
      if (lost.attempt === key.attempt - 1 && (await this.isStuck(lost, holder, isLastTry))) return false;
      try {
        const query = {
          shift: provenance.missedUpdates - placement.provenance().missedUpdates,
          max_staleness: group.maxStaleness ?? undefined,
        };
        await placement.gateway.replay(sessionId, recording, query);
        return true;
      } catch (error) {
        const refusal = refusalIn(error);
        if (refusal === null) throw error;
        log.info(`The episode ${key.episodeId} starts afresh, since ${refusal}`);
        return false;
      }
    }
    return false;
  }

  async fork(source: ForkSource, { placement, sessionId }: Replaying): Promise<void> {
    try {
      await placement.gateway.replay(sessionId, await recordingOf(this.ledger, this.gateways, source), { shift: 0 });
    } catch (error) {
      const cause = error instanceof InputError ? error.message : refusalIn(error);
      if (cause === null) throw error;
      throw new InfrastructureError("setup_failed", `the episode ${source.episode_id} cannot be forked: ${cause}`);
    }
  }

  /**
   * Whether it failed as the attempt before did, and after the same reply, which can be the cause. An engine or a gateway
   * is more often just down, so there only the last try is given to that doubt.
   */
  private async isStuck(lost: AttemptRecord, { gateway }: Holder, isLastTry: boolean): Promise<boolean> {
    const before = this.ledger.attempt({ episodeId: lost.episodeId, attempt: lost.attempt - 1 });
    const suspects = ["sandbox_lost", "runner_lost", ...(isLastTry ? ["engine_failed", "gateway_failed"] : [])];
    if (lost.outcome !== before?.outcome || !suspects.includes(String(lost.outcome))) return false;
    const status = await gateway.status(String(lost.sessionId)).catch(() => undefined);
    return status?.replay?.left === 0 && status.replay.replayed === status.usage.turns;
  }

  /** The latest first. */
  private *lostAttempts(
    { id, runId, staleAttempts }: Group,
    { episodeId, attempt }: AttemptKey,
  ): Generator<AttemptRecord> {
    const replaced = staleAttempts?.find((_, at) => episodeIdOf(id, at) === episodeId) ?? 0;
    for (let earlier = attempt - 1; earlier > replaced; earlier--) {
      const lost = this.ledger.attempt({ episodeId, attempt: earlier });
      if (lost?.runId !== runId || !RESUMABLE.includes(lost.outcome)) return;
      if (lost.sessionId !== null) yield lost;
    }
  }
}
