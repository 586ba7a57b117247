// The one way to start an episode. `run`, `serve` and `check` give it groups.
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { backoffMs } from "../../common/retry.js";
import { TRIAL, trialMetadata } from "../../common/trial.js";
import type { AttemptControl, AttemptJob } from "../attempt/job.js";
import type { Gateways, Placement, Settled } from "../gateways/gateways.js";
import type { Ledger } from "../ledger/ledger.js";
import { type Episode, episodesOf, type Group, limitsOf } from "../task/episodes.js";
import type { AttemptResult } from "../task/outcome.js";
import type { PerStage } from "../task/stages.js";
import type { GraderSpec, Task } from "../task/task.js";
import { Breaker } from "./breaker.js";
import { inPool, withStop } from "./pool.js";
import { type Replaying, Replays } from "./replays.js";
import type { Places, RunnersFault, StageSlot } from "./stages.js";

/** All that the scheduler knows of agents, sandboxes and graders. */
export interface AttemptExecutor {
  run(job: AttemptJob, control: AttemptControl, slot: StageSlot): Promise<AttemptResult>;
  /** Removes the sandboxes that an earlier runner left, and counts them. */
  reap(): Promise<number>;
  /** Whether it calls something that other tasks share, and that can be down. */
  readonly usesService: (grader: GraderSpec) => boolean;
  /** Why its agent's tools must not run again, or null. */
  whyNoReplay(task: Task): string | null;
}

export interface SchedulerOptions {
  readonly executor: AttemptExecutor;
  readonly gateways: Gateways;
  readonly ledger: Ledger;
  readonly stages: Places;
  /** Further attempts after a failure of the infrastructure. A scored episode is never tried again. */
  readonly retries: number;
  /** Such an attempt replays what the lost one had got to. */
  readonly resumes: boolean;
  /** Once it has fired, no attempt begins, and those under way end in their own time. */
  readonly draining: AbortSignal;
  onAttempt(episode: Episode, result: AttemptResult, willRetry: boolean): void;
}

/** An episode, from when it is taken up until its last attempt has ended. */
interface LiveEpisode {
  readonly episode: Episode;
  readonly group: Group;
  readonly cancel: AbortSignal;
  /** Ends its waits between attempts. It fires on `cancel`, and on a drain. */
  readonly giveUp: AbortSignal;
  /** It waits for a reason that other episodes do not share, so they should not wait for it. */
  standAside(): void;
  onTurn(): void;
}

/** Where an attempt was made. A retry goes elsewhere if it can. */
interface Whereabouts {
  readonly gateway: string | null;
  readonly slot: StageSlot;
}

interface Ended extends Whereabouts {
  readonly result: AttemptResult;
  /** The failure takes none of the episode's retries. */
  readonly isFree: boolean;
  readonly runnersFault: RunnersFault;
}

const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 30_000;
/** So many failures that are perhaps its runners' take none of an episode's retries. It can be what ends them. */
const BENEFITS_OF_DOUBT = 5;
const CLOSING_AT_ONCE = 16;

function jobOf({ episode, group }: LiveEpisode, attempt: number): AttemptJob {
  const { task, sampling, withConversations = false, purpose, fork } = group;
  const ids = {
    episode_id: episode.id,
    group_id: group.id,
    task_id: task.id,
    attempt,
    ...(fork && { forked_from: fork }),
  };
  const metadata = purpose === TRIAL ? trialMetadata(task.id) : { ...ids, ...(purpose && { purpose }) };
  return { task, sampling, limits: limitsOf(group), withConversations, metadata };
}

export class Scheduler {
  private readonly breaker: Breaker;
  private readonly replays: Replays;
  /** Those behind each live episode's `giveUp`. A listener for each would be slow to add, among thousands. */
  private readonly waits = new Set<AbortController>();
  private readonly refused = new AbortController();

  constructor(private readonly options: SchedulerOptions) {
    this.breaker = new Breaker(options.executor.usesService);
    this.replays = new Replays(options.ledger, options.gateways);
    setMaxListeners(0, this.refused.signal);
    options.draining.addEventListener("abort", () => {
      for (const wait of this.waits) wait.abort();
    });
  }

  /** Set once an attempt has shown that the agent and the model do not fit. All others are cancelled, and none begins. */
  get refusal(): string | undefined {
    return this.refused.signal.aborted ? messageOf(this.refused.signal.reason) : undefined;
  }

  /** Closes the books on attempts whose runner died, so that neither their sessions nor their sandboxes stay. */
  async recover(): Promise<void> {
    const { executor, gateways, ledger } = this.options;
    const orphans = await executor.reap();
    if (orphans) log.info(`Removed ${orphans} sandboxes that an earlier runner left.`);
    const answering = await gateways.answering();
    // The ledger already has the outcome, so a gateway that has lost the session changes nothing.
    await inPool(ledger.markLost(), CLOSING_AT_ONCE, this.refused.signal, async ({ gateway: name, sessionId }) => {
      for (const gateway of gateways.called(name))
        if (sessionId && answering.includes(gateway)) await gateway.end(sessionId).catch(() => undefined);
    });
  }

  /** The group's episodes that have no reward, or none that counts. */
  missing(group: Group): Episode[] {
    return episodesOf(group).filter(({ id }, at) => {
      const last = this.options.ledger.lastAttempt(id);
      if (!last || last.reward === null) return true;
      // After a restart with another agent, model or budget, the earlier episodes cannot share a baseline with new ones.
      return last.runId !== group.runId || last.attempt <= (group.staleAttempts?.[at] ?? 0);
    });
  }

  /**
   * Runs the groups' missing episodes in their order, each until it has a reward or is out of retries. Calls share the
   * stages, by their groups' priority. When it settles, none of their sandboxes is left. It rejects only if the ledger fails.
   * `onTurn` tells that one more episode has left the queue: its first attempt has begun, or it was held back.
   */
  run(groups: Iterable<Group>, cancel: AbortSignal, onTurn = (_wasHeld: boolean): void => undefined): Promise<void> {
    // One more than the stages hold, so that a place that frees never goes to a lower priority for want of a taker.
    const atOnce = this.options.stages.capacity + 1;
    return withStop([cancel, this.refused.signal], ({ signal }) =>
      inPool(this.episodesIn(groups), atOnce, signal, (taken, stop, leavePool) =>
        withStop([stop], (wait) => {
          this.waits.add(wait);
          let isQueued = true;
          const leaveQueue = (wasHeld: boolean): void => {
            if (isQueued) onTurn(wasHeld);
            isQueued = false;
          };
          const standAside = (): void => {
            leavePool();
            leaveQueue(true);
          };
          const live = { ...taken, cancel: stop, giveUp: wait.signal, standAside, onTurn: () => leaveQueue(false) };
          return this.runEpisode(live).finally(() => this.waits.delete(wait));
        }),
      ),
    );
  }

  occupancy(): PerStage {
    return this.options.stages.occupancy();
  }

  private *episodesIn(groups: Iterable<Group>): Generator<Pick<LiveEpisode, "episode" | "group">> {
    for (const group of groups)
      for (const episode of this.missing(group)) {
        if (this.options.draining.aborted) return;
        yield { episode, group };
      }
  }

  private async runEpisode(live: LiveEpisode): Promise<void> {
    const { retries, onAttempt } = this.options;
    const { episode, giveUp } = live;
    let avoid: Whereabouts | undefined;
    for (let [tries, doubts] = [0, 0]; ; ) {
      const ended = await this.tryOnce(live, avoid, tries >= retries);
      if (!ended) return;
      const { result, gateway, slot, runnersFault } = ended;
      const isFree = ended.isFree || (runnersFault === "perhaps" && doubts++ < BENEFITS_OF_DOUBT);
      if (result.refusal) this.refused.abort(new Error(result.refusal));
      const willRetry = result.reward === null && (isFree || tries < retries) && !giveUp.aborted;
      onAttempt(episode, result, willRetry);
      if (!willRetry) return;
      avoid = { gateway, slot };
      if (isFree) continue;
      live.standAside();
      const restMs = backoffMs(tries++, FIRST_RETRY_MS, LONGEST_RETRY_MS);
      await sleep(restMs, null, { signal: giveUp }).catch(() => undefined);
    }
  }

  /** Waits for a place in setup and on a gateway, and makes an attempt. Gives nothing if it gave up first. */
  private async tryOnce(
    live: LiveEpisode,
    avoid: Whereabouts | undefined,
    isLastTry: boolean,
  ): Promise<Ended | undefined> {
    const { group, giveUp } = live;
    const slot = this.options.stages.slot(group.priority, avoid?.slot);
    let placement: Placement | undefined;
    try {
      await this.admit(live, slot);
      const startedAt = performance.now();
      if (!giveUp.aborted) placement = await this.options.gateways.place(giveUp, avoid?.gateway ?? null);
      if (!placement || giveUp.aborted) return undefined;

      live.onTurn();
      const { result, isShardsFault, isResumed } = await this.attempt(live, slot, placement, isLastTry);
      // The fresh start that it stood in for is still due.
      const wasInVain = isResumed && result.outcome === "diverged";
      const runnersFault = slot.blamesRunner?.(result) ?? "no";
      const counts = result.outcome !== "cancelled" && !isShardsFault && runnersFault === "no" && !wasInVain;
      const isOutage = counts && this.breaker.record(group.task, result, startedAt);
      // It was turned away at the door, and another shard is open.
      const wasTurnedAway = isShardsFault && !placement.hasSession;
      return {
        result,
        gateway: placement.name,
        slot,
        isFree: wasTurnedAway || isOutage || wasInVain || runnersFault === "surely",
        runnersFault,
      };
    } finally {
      placement?.release();
      slot.leave();
    }
  }

  /** An episode that the breaker holds back takes no place, so that other tasks pass it. */
  private async admit({ group: { task }, giveUp, standAside }: LiveEpisode, slot: StageSlot): Promise<void> {
    for (let isProbe = false; ; ) {
      await slot.enter("setup", giveUp).catch(() => undefined);
      if (isProbe || giveUp.aborted || !this.breaker.holds(task.id)) return;
      slot.leave();
      if (!this.breaker.holdsAll) standAside();
      isProbe = await this.breaker.wait(task.id, giveUp);
      // If it fails, the next one can be of another task.
      if (isProbe) standAside();
    }
  }

  /** The ledger has the attempt from before its start. */
  private async attempt(
    live: LiveEpisode,
    slot: StageSlot,
    placement: Placement,
    isLastTry: boolean,
  ): Promise<Settled & { isResumed: boolean }> {
    const { executor, ledger } = this.options;
    const { episode, group, cancel } = live;
    const key = ledger.begin(episode, placement.name, placement.provenance());
    let isResumed = false;
    const keepsRows = placement.name !== null;
    const result = await withStop([cancel, placement.lost.signal], ({ signal }) =>
      executor.run(
        jobOf(live, key.attempt),
        {
          gateway: placement.gateway,
          keepsRows,
          cancel: signal,
          enter: (stage) => slot.enter(stage, cancel),
          onSession: (sessionId) => {
            placement.hasSession = true;
            ledger.setSession(key, sessionId);
          },
          loadReplay: async (sessionId) => {
            isResumed = await this.loadReplay({ group, key, placement, sessionId, isLastTry, cancel: signal });
          },
          onReply: (replyId) => placement.onReply(replyId),
          beforeReward: (verdict) => placement.beforeReward(verdict, cancel),
        },
        slot,
      ),
    );
    const settled = placement.settle(result, cancel);
    if (settled.result.reward === null) ledger.setProvenance(key, placement.provenance());
    await ledger.finish(key, settled.result, keepsRows);
    return { ...settled, isResumed };
  }

  /** Gives whether it resumes an earlier attempt. */
  private async loadReplay(attempt: Replaying): Promise<boolean> {
    const { task, fork } = attempt.group;
    const mayResume = this.options.resumes && this.options.executor.whyNoReplay(task) === null;
    if (mayResume && (await this.replays.resume(attempt))) return true;
    if (fork) await this.replays.fork(fork, attempt);
    return false;
  }
}
