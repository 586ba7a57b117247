import type { Lesson } from "../task/lessons.js";
import type { Stage } from "../task/stages.js";
import { type Joining, type Order, type Played, type PlayOrder, RENEWALS_PER_LEASE, type Report } from "./protocol.js";
import { TrackRecord } from "./track-record.js";

/** A lease runs out after so many of the service's own ticks, and a service that is held up has none. */
export const TICKS_PER_LEASE = 2 * RENEWALS_PER_LEASE;
/** One that has missed a renewal gets no more attempts. */
const LATE_TICKS = 4;
/** A reply takes no further order once it is this long. */
const FULL_REPLY_CHARS = 2 ** 20;

type Unnumbered<Each> = Each extends unknown ? Omit<Each, "number"> : never;

/** Hears how an attempt is getting on. */
export interface Progress {
  onStage(stage: Stage): void;
  onReply(replyId: string): void;
}

/** A runner as its service sees it, from when it joins until its lease ends. One lease covers all its attempts. */
export class RemoteRunner {
  /** `joined` until its first renewal, since it has yet to reach a gateway. */
  state: "joined" | Report["state"] = "joined";
  readonly occupancy = { setup: 0, agent: 0, grading: 0 };
  readonly capacity: number;
  silentTicks = 0;
  /** It has said that it drains, or has gone. */
  hasGivenNotice = false;
  /** Its connection broke while it waited for orders. */
  private isCut = false;
  readonly record = new TrackRecord();
  private lastNumber = 0;
  /** Each is sent until a renewal names it or a later one. */
  private readonly orders = new Map<number, Order>();
  private readonly attempts = new Map<number, Progress & { end(played: Played): void }>();
  private endOfAll: Played | undefined;
  private wake: (() => void) | undefined;

  constructor(readonly joining: Joining) {
    const { setup, agent, grading } = joining.limits;
    this.capacity = setup + agent + grading;
  }

  get name(): string {
    return `${this.joining.host}:${this.joining.pid}`;
  }

  get leased(): number {
    return this.attempts.size;
  }

  get load(): number {
    const { setup, agent, grading } = this.occupancy;
    return (setup + agent + grading) / this.capacity;
  }

  get takesWork(): boolean {
    return this.state === "working" && !this.isCut && this.silentTicks < LATE_TICKS;
  }

  get hasRoom(): boolean {
    return this.occupancy.setup < this.joining.limits.setup && this.load < 1;
  }

  /** Its places for agents that none of its attempts holds or is about to take. */
  get spare(): number {
    return Math.max(this.joining.limits.agent - this.occupancy.agent - this.occupancy.setup, 0);
  }

  get isHealthy(): boolean {
    return this.takesWork && this.record.isClean;
  }

  /** Its quick failures would draw all the work. After its rest, it sets up one attempt at a time. */
  get isResting(): boolean {
    return this.record.isBad && (this.record.hasJustFailed || this.occupancy.setup > 0);
  }

  teach(lessons: Lesson[]): void {
    if (lessons.length > 0) this.order({ kind: "learn", lessons });
  }

  order(order: Unnumbered<Order>): number {
    const number = ++this.lastNumber;
    this.orders.set(number, { number, ...order });
    this.wake?.();
    return number;
  }

  /** Resolves once the runner has ended the attempt's sandbox, or has lost its lease. */
  play(order: Unnumbered<PlayOrder>, progress: Progress, cancel: AbortSignal): Promise<Played> {
    if (this.endOfAll) return Promise.resolve(this.endOfAll);
    const attempt = this.order(order);
    const passOn = (): void => void this.order({ kind: "cancel", attempt });
    cancel.addEventListener("abort", passOn);
    return new Promise((resolve) => {
      const end = (played: Played): void => {
        cancel.removeEventListener("abort", passOn);
        this.attempts.delete(attempt);
        resolve(played);
      };
      this.attempts.set(attempt, { ...progress, end });
    });
  }

  renew(after: number): void {
    if (this.state === "joined") this.state = "working";
    this.silentTicks = 0;
    this.isCut = false;
    for (const number of this.orders.keys()) if (number <= after) this.orders.delete(number);
  }

  /** Gives JSON, as soon as there is an order. */
  async nextOrders(waitMs: number, gone: AbortSignal): Promise<string> {
    if (this.orders.size === 0) await this.sleep(waitMs, gone);
    const texts: string[] = [];
    let chars = 0;
    for (const order of this.orders.values()) {
      if (chars >= FULL_REPLY_CHARS) break;
      const text = JSON.stringify(order);
      texts.push(text);
      chars += text.length;
    }
    return `{"orders":[${texts.join(",")}]}`;
  }

  hear({ state, stages, replies }: Report): void {
    if (state === "draining") this.state = state;
    // A renewal can be busy bringing a large task.
    this.silentTicks = 0;
    if (replies.length > 0) this.record.prove("reply");
    this.hasGivenNotice ||= state !== "working";
    for (const { attempt, stage } of stages) this.attempts.get(attempt)?.onStage(stage);
    for (const { attempt, id } of replies) this.attempts.get(attempt)?.onReply(id);
  }

  /** The first ending stands. */
  end(attempt: number, played: Played): void {
    this.attempts.get(attempt)?.end(played);
  }

  /** Every attempt that it holds, or is about to be given, ends so. */
  endLease(played: Played): void {
    this.state = "gone";
    this.endOfAll = played;
    this.orders.clear();
    for (const { end } of this.attempts.values()) end(played);
    this.wake?.();
  }

  private sleep(waitMs: number, gone: AbortSignal): Promise<void> {
    // An earlier request, which the runner has given up on.
    this.wake?.();
    return new Promise((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        gone.removeEventListener("abort", wake);
        this.isCut = gone.aborted;
        this.wake = undefined;
        // The orders of one moment go together.
        setImmediate(resolve);
      };
      const timer = setTimeout(wake, waitMs);
      gone.addEventListener("abort", wake);
      this.wake = wake;
    });
  }
}
