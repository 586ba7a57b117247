import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Attempt, type AttemptResult, type EpisodeSettings } from "./episode.js";
import type { GatewayClient } from "./gateway-client.js";
import type { Ledger } from "./ledger.js";
import type { Episode } from "./plan.js";
import type { Stages } from "./stages.js";

export interface Pipeline {
  readonly settings: EpisodeSettings;
  readonly stages: Stages;
  readonly ledger: Ledger;
  /** New sessions go to these in turn. */
  readonly gateways: readonly GatewayClient[];
  /** The gateway keeps its sessions beside the ledger. If not, the ledger keeps a copy of the rows. */
  readonly sharesStore: boolean;
  /** Further attempts after a failure of the infrastructure. A scored episode is never tried again. */
  readonly retries: number;
  onAttempt(episode: Episode, result: AttemptResult, willRetry: boolean): void;
}

const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 30_000;

/** Closes the books on attempts whose runner died, so that their sessions do not stay open for ever. */
export async function closeLostAttempts({ ledger, gateways, sharesStore }: Pipeline): Promise<void> {
  for (const { gateway: address, sessionId } of ledger.markLost()) {
    const gateway = gateways.find((each) => address === (sharesStore ? null : each.address));
    // The ledger already has the outcome, so a gateway that has lost the session changes nothing.
    if (sessionId) await gateway?.finalize(sessionId).catch(() => undefined);
  }
}

/** Runs the episodes until each has ended or the run is cancelled. When it settles, no sandbox is left. */
export async function runEpisodes(episodes: readonly Episode[], pipeline: Pipeline): Promise<void> {
  const { stages, ledger, gateways, sharesStore, retries } = pipeline;
  const failed = new AbortController();
  const cancel = AbortSignal.any([pipeline.settings.cancel, failed.signal]);
  setMaxListeners(0, cancel);
  const settings = { ...pipeline.settings, cancel };
  let sessions = 0;

  async function attempt(episode: Episode): Promise<AttemptResult | undefined> {
    const passage = stages.passage();
    await passage.enter("setup");
    try {
      const gateway = gateways[sessions++ % gateways.length];
      if (cancel.aborted || !gateway) return undefined;
      const key = ledger.begin(episode, sharesStore ? null : gateway.address);
      const metadata = {
        episode_id: episode.id,
        group_id: episode.groupId,
        task_id: episode.task.id,
        attempt: key.attempt,
      };
      const onSession = (sessionId: string): void => ledger.setSession(key, sessionId);
      const result = await new Attempt({ task: episode.task, gateway, metadata, passage, onSession }, settings).run();
      ledger.finish(key, result, !sharesStore);
      return result;
    } finally {
      passage.leave();
    }
  }

  async function runEpisode(episode: Episode): Promise<void> {
    for (let tries = 0; ; tries++) {
      const result = await attempt(episode);
      if (!result) return;
      const willRetry = result.reward === null && tries < retries && !cancel.aborted;
      pipeline.onAttempt(episode, result, willRetry);
      if (!willRetry) return;
      await sleep(Math.min(FIRST_RETRY_MS * 2 ** tries, LONGEST_RETRY_MS), null, { signal: cancel }).catch(
        () => undefined,
      );
    }
  }

  const queue = episodes.values();
  async function work(): Promise<void> {
    for (const episode of queue) {
      if (cancel.aborted) return;
      await runEpisode(episode);
    }
  }
  // An error here means that the ledger failed. The other workers are cancelled, and clean up, before it is thrown.
  await Promise.all(
    Array.from({ length: Math.min(stages.capacity, episodes.length) }, () =>
      work().catch((error: unknown) => failed.abort(error)),
    ),
  );
  failed.signal.throwIfAborted();
}
