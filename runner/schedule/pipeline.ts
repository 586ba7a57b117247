import { setTimeout as sleep } from "node:timers/promises";
import { log } from "../../common/log.js";
import { Attempt, type EpisodeSettings } from "../attempt/attempt.js";
import type { GatewayClient } from "../gateways/client.js";
import type { Shard } from "../gateways/shard.js";
import type { Shards } from "../gateways/shards.js";
import type { AttemptKey, Ledger } from "../ledger/ledger.js";
import type { Episode } from "../task/episodes.js";
import type { AttemptResult } from "../task/outcome.js";
import { Breaker } from "./breaker.js";
import { type Played, playOnShard } from "./on-shard.js";
import { inPool } from "./pool.js";
import type { Passage, Stages } from "./stages.js";

export interface Pipeline {
  readonly settings: EpisodeSettings;
  readonly stages: Stages;
  readonly ledger: Ledger;
  readonly gateways: readonly GatewayClient[];
  /** Chooses among separate gateways. Without it, every session goes to the first. */
  readonly shards?: Shards | undefined;
  /** The gateway keeps its sessions beside the ledger. If not, the ledger keeps a copy of the rows. */
  readonly sharesStore: boolean;
  /** Further attempts after a failure of the infrastructure. A scored episode is never tried again. */
  readonly retries: number;
  onAttempt(episode: Episode, result: AttemptResult, willRetry: boolean): void;
}

/** An episode's standing among those that wait. */
export interface Turn {
  readonly priority?: number;
  /** It waits for a reason that other episodes do not share, so they should not wait for it. */
  onHeld?(): void;
}

const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 30_000;

/** The id stands in for the URL's query, which can hold a secret. */
const nameInLedger = (gateway: GatewayClient, { sharesStore }: Pipeline): string | null =>
  sharesStore ? null : `${gateway.address}#${gateway.id}`;

/** The one with that id. If there is none, as after a token in its query has changed, it can be any at the address. */
export function gatewaysCalled(name: string | null, pipeline: Pipeline): GatewayClient[] {
  const same = pipeline.gateways.filter((gateway) => nameInLedger(gateway, pipeline) === name);
  return same.length > 0 ? same : pipeline.gateways.filter(({ address }) => address === name?.split("#")[0]);
}

/** Closes the books on attempts whose runner died, so that neither their sessions nor their sandboxes stay. */
export async function closeLostAttempts(pipeline: Pipeline): Promise<void> {
  const orphans = await pipeline.settings.provider.reap?.();
  if (orphans) log.info(`Removed ${orphans} sandboxes that an earlier runner left.`);
  const answering = (await pipeline.shards?.answering()) ?? pipeline.gateways;
  // The ledger already has the outcome, so a gateway that has lost the session changes nothing.
  for (const { gateway: name, sessionId } of pipeline.ledger.markLost())
    for (const gateway of gatewaysCalled(name, pipeline))
      if (sessionId && answering.includes(gateway)) await gateway.finalize(sessionId).catch(() => undefined);
}

const metadataOf = ({ id, groupId, task, purpose }: Episode, { attempt }: AttemptKey): Record<string, unknown> => ({
  episode_id: id,
  group_id: groupId,
  task_id: task.id,
  attempt,
  ...(purpose && { purpose }),
});

/** Takes episodes through the stages, and keeps each attempt in the ledger. */
export class EpisodeRunner {
  private readonly breaker: Breaker;

  constructor(private readonly pipeline: Pipeline) {
    this.breaker = new Breaker();
  }

  /** Tries until the episode has a reward, is out of retries or is cancelled. It rejects only if the ledger fails. */
  async run(episode: Episode, settings: EpisodeSettings, turn: Turn = {}): Promise<void> {
    const { cancel } = settings;
    let avoid: Shard | undefined;
    for (let tries = 0; ; ) {
      const played = await this.attempt(episode, settings, turn, avoid);
      if (!played) return;
      const { result, shard, isShardsFault, hadSession, isOutage } = played;
      // It was turned away at the door, and another shard is open.
      const wasTurnedAway = isShardsFault && !hadSession;
      const isFree = wasTurnedAway || isOutage;
      const willRetry = result.reward === null && (isFree || tries < this.pipeline.retries) && !cancel.aborted;
      this.pipeline.onAttempt(episode, result, willRetry);
      if (!willRetry) return;
      avoid = shard;
      if (isFree) continue;
      turn.onHeld?.();
      await sleep(Math.min(FIRST_RETRY_MS * 2 ** tries++, LONGEST_RETRY_MS), null, { signal: cancel }).catch(
        () => undefined,
      );
    }
  }

  /** An episode that is held back takes no place, so that other tasks pass it. */
  private async enter(passage: Passage, taskId: string, cancel: AbortSignal, { onHeld }: Turn): Promise<void> {
    for (let isProbe = false; ; ) {
      await passage.enter("setup").catch(() => undefined);
      if (isProbe || cancel.aborted || !this.breaker.holds(taskId)) return;
      passage.leave();
      if (!this.breaker.holdsAll) onHeld?.();
      isProbe = await this.breaker.wait(taskId, cancel);
      // If it fails, the next one can be of another task.
      if (isProbe) onHeld?.();
    }
  }

  private async attempt(
    episode: Episode,
    settings: EpisodeSettings,
    turn: Turn,
    avoid: Shard | undefined,
  ): Promise<(Played & { readonly isOutage: boolean }) | undefined> {
    const { stages, ledger, gateways, shards, sharesStore } = this.pipeline;
    const passage = stages.passage(settings.cancel, turn.priority);
    try {
      await this.enter(passage, episode.task.id, settings.cancel, turn);
      const startedAt = performance.now();
      if (settings.cancel.aborted) return undefined;
      const seat = await shards?.seat(settings.cancel, avoid);
      const gateway = seat?.shard.gateway ?? gateways[0];
      if (settings.cancel.aborted || !gateway) return void seat?.shard.seats.delete(seat);

      const key = ledger.begin(episode, nameInLedger(gateway, this.pipeline));
      const onSession = (sessionId: string): void => ledger.setSession(key, sessionId);
      const job = { task: episode.task, gateway, metadata: metadataOf(episode, key), passage, onSession };
      const played: Played =
        shards && seat
          ? await playOnShard(shards, seat, job, settings)
          : { result: await new Attempt(job, settings).run() };
      const { result } = played;
      ledger.finish(key, result, !sharesStore);
      const counts = result.outcome !== "cancelled" && !played.isShardsFault;
      return { ...played, isOutage: counts && this.breaker.record(episode.task, result, startedAt) };
    } finally {
      passage.leave();
    }
  }
}

/** Runs the episodes until each has ended or the run is cancelled. When it settles, no sandbox is left. */
export async function runEpisodes(episodes: readonly Episode[], pipeline: Pipeline): Promise<void> {
  const runner = new EpisodeRunner(pipeline);
  // An error here means that the ledger failed.
  await inPool(episodes, pipeline.stages.capacity, pipeline.settings.cancel, (episode, cancel, onHeld) =>
    runner.run(episode, { ...pipeline.settings, cancel }, { onHeld }),
  );
}
