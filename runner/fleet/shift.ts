// A runner's work under one lease: it renews, plays what it is told to, and says how that goes.
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Silence } from "../../common/async.js";
import { messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { backoffMs, jittered, retry } from "../../common/retry.js";
import { Stopwatch } from "../../sidecar/link/stopwatch.js";
import type { LeasedControl } from "../attempt/job.js";
import { withStop } from "../schedule/pool.js";
import type { Stages } from "../schedule/stages.js";
import { type Lesson, Lessons } from "../task/lessons.js";
import type { AttemptResult } from "../task/outcome.js";
import type { Stage } from "../task/stages.js";
import { type Order, type Played, type PlayOrder, RENEWALS_PER_LEASE, type Report, unplayed } from "./protocol.js";
import { type ServiceClient, ServiceRefusal } from "./service-client.js";

/**
 * With no word from the service for so many leases, a runner ends its sandboxes. The service's fence does not rest on
 * that, so there is time for one that is only held up.
 */
const PATIENCE_LEASES = 10;
/** Replies are reported this often. They only decide how much a resume keeps after a shard has missed an update. */
const REPORT_MS = 1000;
const FIRST_RETRY_MS = 100;
/** How long a runner that stops tries to say so. */
const FAREWELL_MS = 2000;
/** A message that fails so often, across so many renewals, is stopped on its way, as by a proxy, and would be for ever. */
const [RETRIES_TO_GIVE_UP, RENEWALS_TO_GIVE_UP] = [6, 3];
const REAP_RESTS_MS = [1000, 5000, 30_000];

export interface ShiftOptions {
  readonly id: string;
  readonly leaseS: number;
  readonly service: Pick<ServiceClient, "renew" | "report" | "end" | "address">;
  readonly stages: Stages;
  readonly draining: AbortSignal;
  readonly cancel: AbortSignal;
  play(order: PlayOrder, control: Omit<LeasedControl, "gateway">): Promise<AttemptResult>;
  /** Removes the sandboxes of a runner that has lost its lease, and counts them. */
  reap(owner: string): Promise<number>;
  /** What this runner's graders know of their modules, and what the others' do. */
  lessons(): Lesson[];
  learn(lessons: readonly Lesson[]): void;
}

function playedOf(result: AttemptResult): Played {
  const { rewardInfo, outcome, reward, detail, warnings, calls, agentResult, work, logs, stageMs, refusal } = result;
  const score = { ...rewardInfo, outcome, reward, detail };
  return { score, warnings, calls, agentResult, work, logs, stageMs, refusal };
}

/** The policy decides how large these are, so they must not cost it a reward, or rid it of one. */
function withoutOutputs(played: Played, refusal: unknown): Played {
  const { score, work } = played;
  const note = work?.changes && { no_diff: `the service refused it: ${messageOf(refusal)}` };
  return {
    ...played,
    score: { ...score, ...note },
    work: work && { ...work, changes: null },
    agentResult: null,
    logs: {},
  };
}

function rewardAlone({ score: { outcome, reward, parts }, refusal }: Played): Played {
  const lost = unplayed("grader_failed", "the rest of its result did not reach the service");
  return { ...lost, score: { ...lost.score, outcome, reward, parts }, refusal };
}

export class Shift {
  /** Fires when the lease has ended. */
  private readonly over = new AbortController();
  private readonly attempts = new Map<number, AbortController>();
  private readonly news = { stages: new Map<number, Stage>(), replies: new Map<number, string>() };
  private readonly reaps: Report["reaps"] = [];
  private readonly told = new Lessons();
  private renewals = { count: 0, lastAt: performance.now() };
  private saidDraining = false;
  private isReporting = false;
  private isDueAgain = false;
  private onChange = (): void => undefined;

  constructor(private readonly options: ShiftOptions) {
    setMaxListeners(0, this.over.signal);
  }

  /** Resolves when the lease is lost, or the runner has drained or is cancelled. None of its sandboxes is left then. */
  async work(): Promise<void> {
    const { draining, cancel } = this.options;
    const { signal: over } = this.over;
    const reports = setInterval(() => void this.report(), this.beatMs);
    void this.report();
    const renewing = this.keepRenewing();
    await withStop([draining, cancel, over], ({ signal }) => this.until(() => signal.aborted, signal));
    void this.report();
    await withStop([cancel, over], ({ signal }) =>
      this.until(() => signal.aborted || this.attempts.size === 0, signal),
    );
    clearInterval(reports);
    const farewell = setTimeout(() => this.over.abort(), FAREWELL_MS);
    for (const stop of this.attempts.values()) stop.abort();
    await this.until(() => this.attempts.size === 0);
    clearTimeout(farewell);
    this.over.abort();
    await renewing;
    // Also after a lease that seems lost: the service may yet hear it, and need not wait.
    await this.options.service.report(this.takeNews("gone"), AbortSignal.timeout(FAREWELL_MS)).catch(() => undefined);
  }

  private get beatMs(): number {
    return Math.min((this.options.leaseS * 1000) / RENEWALS_PER_LEASE, REPORT_MS);
  }

  private async until(isDone: () => boolean, signal?: AbortSignal): Promise<void> {
    signal?.addEventListener("abort", () => this.onChange());
    while (!isDone()) await new Promise<void>((resolve) => (this.onChange = resolve));
  }

  private async keepRenewing(): Promise<void> {
    const { id, service, leaseS } = this.options;
    const patienceS = PATIENCE_LEASES * leaseS;
    for (let after = 0; !this.over.signal.aborted; ) {
      const patience = new Stopwatch(patienceS * 1000, () => this.lose(`it has not answered for ${patienceS} s`));
      const orders = await this.persist((silence) => service.renew({ runner: id, after }, silence), leaseS / 2)
        .catch((error: unknown) => this.lose(messageOf(error)))
        .finally(() => patience.stop());
      this.renewals = { count: this.renewals.count + 1, lastAt: performance.now() };
      for (const order of orders ?? []) {
        after = order.number;
        this.obey(order);
      }
    }
  }

  private obey(order: Order): void {
    if (this.over.signal.aborted) return;
    if (order.kind === "cancel") this.attempts.get(order.attempt)?.abort();
    else if (order.kind === "learn") this.options.learn(order.lessons);
    else if (order.kind === "reap") void this.reap(order.owner);
    else if (!this.options.cancel.aborted) {
      const stop = new AbortController();
      setMaxListeners(0, stop.signal);
      this.attempts.set(order.number, stop);
      void this.attempt(order, stop.signal).finally(() => {
        this.attempts.delete(order.number);
        this.onChange();
      });
    }
  }

  private async attempt(order: PlayOrder, cancel: AbortSignal): Promise<void> {
    const { id, service, stages, play, leaseS } = this.options;
    const { number: attempt, priority, session_id: sessionId } = order;
    const slot = stages.slot(priority);
    const enter = async (stage: Stage): Promise<void> => {
      await slot.enter(stage, cancel);
      this.news.stages.set(attempt, stage);
      void this.report();
    };
    const onReply = (replyId: string): void => void this.news.replies.set(attempt, replyId);
    const played = await slot
      .enter("setup", cancel)
      .then(() => play(order, { sessionId, cancel, enter, onReply }))
      .then(playedOf, (error: unknown) => unplayed(cancel.aborted ? "cancelled" : "setup_failed", messageOf(error)))
      .finally(() => slot.leave());
    void this.report();
    const send = (some: Played): Promise<unknown> =>
      this.persist(({ signal }) => service.end({ runner: id, attempt, played: some }, signal), 2 * leaseS);
    // The service waits for an ending as long as the lease lasts, so one that cannot be given must end the lease.
    await send(played)
      .catch((error: unknown) => send(withoutOutputs(played, error)))
      .catch(() => send(rewardAlone(played)))
      .catch((error: unknown) => this.lose(messageOf(error)));
  }

  private async reap(owner: string): Promise<void> {
    try {
      const count = await retry(() => this.options.reap(owner), { restsMs: REAP_RESTS_MS, signal: this.over.signal });
      if (count > 0) log.info(`Removed ${count} sandboxes that a lost runner left.`);
      this.reaps.push({ owner, worked: true });
    } catch (error) {
      this.reaps.push({ owner, worked: false });
      if (!this.over.signal.aborted) log.warn(`a lost runner's sandboxes could not be removed: ${messageOf(error)}`);
    }
  }

  /** One at a time, so what happens meanwhile goes together in the next. */
  private async report(): Promise<void> {
    this.isDueAgain = true;
    if (this.isReporting) return;
    const { service, draining, cancel, leaseS } = this.options;
    this.isReporting = true;
    while (this.isDueAgain) {
      this.isDueAgain = false;
      const isDraining = draining.aborted || cancel.aborted;
      const report = this.takeNews(isDraining ? "draining" : "working");
      const count = report.stages.length + report.replies.length + report.reaps.length + report.lessons.length;
      // A report keeps the lease too, while a renewal's reply is slow to come.
      const isOverdue = performance.now() - this.renewals.lastAt > (2000 * leaseS) / RENEWALS_PER_LEASE;
      if (count === 0 && !isOverdue && isDraining === this.saidDraining) break;
      this.saidDraining = isDraining;
      const send = (some: Report): Promise<unknown> =>
        this.persist(({ signal }) => service.report(some, signal), leaseS);
      // A lesson's reply is all that the policy has written of it.
      await send(report)
        .catch(() => send({ ...report, lessons: report.lessons.map((lesson) => ({ ...lesson, reply: null })) }))
        .catch((error: unknown) => this.lose(messageOf(error)));
    }
    this.isReporting = false;
  }

  private takeNews(state: Report["state"]): Report {
    const stages = Array.from(this.news.stages, ([attempt, stage]) => ({ attempt, stage }));
    const replies = Array.from(this.news.replies, ([attempt, id]) => ({ attempt, id }));
    this.news.stages.clear();
    this.news.replies.clear();
    const lessons = this.told.add(this.options.lessons());
    return { runner: this.options.id, state, stages, replies, reaps: this.reaps.splice(0), lessons };
  }

  /** Tries until the service answers or refuses. It gives nothing once the lease has ended. */
  private async persist<T>(ask: (silence: Silence) => Promise<T>, timeoutS: number): Promise<T | undefined> {
    const { signal: over } = this.over;
    let failingSince: number | undefined;
    for (let retries = 0; !over.aborted; retries++) {
      try {
        const silence = new Silence(timeoutS * 1000, () => new Error("no answer"), over);
        return await silence.during(() => ask(silence));
      } catch (error) {
        failingSince ??= this.renewals.count;
        const isInVain = retries >= RETRIES_TO_GIVE_UP && this.renewals.count - failingSince >= RENEWALS_TO_GIVE_UP;
        if (error instanceof ServiceRefusal || isInVain) throw error;
      }
      const restMs = jittered(backoffMs(retries, FIRST_RETRY_MS, this.beatMs));
      await sleep(restMs, null, { signal: over }).catch(() => undefined);
    }
    return undefined;
  }

  private lose(cause: string): undefined {
    const { service } = this.options;
    if (!this.over.signal.aborted)
      log.alarm(`The lease from ${service.address} is lost, and ${this.attempts.size} attempts with it: ${cause}`);
    this.over.abort();
    return undefined;
  }
}
