import type { GatewayInfo, WeightsStatus } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import type { GatewayClient } from "./client.js";
import type { Placement } from "./gateways.js";

/** So many failures in a row, of a gateway that answers, point to its engine or its disk. */
const FAILURES_TO_REST = 3;

export const OTHER_MODEL = "it serves another model or other settings than the run";
export const OTHER_WINDOW = "its context length is not the run's";

export type ShardPlacement = Placement & { readonly takenAt: number };

/** One separate gateway, and what was last heard of it. */
export class Shard {
  readonly placements = new Set<ShardPlacement>();
  /** Its weights, or else why there is no usable answer. */
  answer: WeightsStatus | string = "it has not answered yet";
  /** When the question was put that `answer` answers. */
  askedAt = Number.NEGATIVE_INFINITY;
  /** Up to this time, the engine held the weights that it took it to hold. */
  inStepUntil = Number.NEGATIVE_INFINITY;
  /** Why it gets no sessions, or null. */
  problem: string | null = "it has not answered yet";
  /** When it last became usable, or unusable. */
  changedAt = performance.now();
  lastPlacedAt = 0;
  private failures = { count: 0, lastAt: 0 };
  /** False while it drains, when its sessions can still be closed. */
  private isReady = true;
  private asking: Promise<void> | undefined;

  constructor(
    readonly gateway: GatewayClient,
    private readonly model: GatewayInfo,
  ) {}

  /** In the ledger. The id stands in for the URL's query, which can hold a secret. */
  get name(): string {
    return `${this.gateway.address}#${this.gateway.id}`;
  }

  get isHealthy(): boolean {
    return this.problem === null && this.isReady && this.failures.count === 0;
  }

  /** After its rest, it is tried with one attempt at a time. */
  isResting(restMs: number): boolean {
    const { count, lastAt } = this.failures;
    if (!this.isReady) return true;
    return count >= FAILURES_TO_REST && (this.placements.size > 0 || performance.now() - lastAt < restMs);
  }

  /** Attempts from before an outage say nothing of how it does now. */
  record({ takenAt }: ShardPlacement, failed: boolean): void {
    if (takenAt >= this.changedAt)
      this.failures = { count: failed ? this.failures.count + 1 : 0, lastAt: performance.now() };
  }

  setProblem(problem: string | null): void {
    if ((problem === null) !== (this.problem === null)) this.changedAt = performance.now();
    this.problem = problem;
  }

  evict(cause: string, which: (placement: ShardPlacement) => boolean = () => true): void {
    for (const placement of this.placements)
      if (which(placement)) placement.lost.abort(new Error(`the gateway at ${this.gateway.address}: ${cause}`));
  }

  /** One question at a time, so that they do not pile up at a gateway that hangs. */
  ask(): Promise<void> {
    this.asking ??= this.question().finally(() => {
      this.asking = undefined;
    });
    return this.asking;
  }

  private async question(): Promise<void> {
    const askedAt = performance.now();
    try {
      const { info, weights, isReady } = await this.gateway.glance();
      this.isReady = isReady;
      if (info.fingerprint !== this.model.fingerprint) this.answer = OTHER_MODEL;
      // A group's episodes would have different room.
      else if (info.context_length !== this.model.context_length) this.answer = OTHER_WINDOW;
      else this.answer = weights;
      if (typeof this.answer === "string") this.evict(this.answer);
    } catch (error) {
      this.answer = messageOf(error);
    }
    this.askedAt = askedAt;
  }
}
