import type { Shard } from "./shard.js";

/** Finds an attempt's last reply that passed through the runner before its shard could have missed an update. */
export class ProvenReplies {
  private readonly unproven: { readonly id: string; readonly passedAt: number }[] = [];
  private proven: string | null = null;

  constructor(
    private readonly shard: Pick<Shard, "inStepUntil">,
    private readonly lost: AbortSignal,
  ) {
    // That the shard is in step again later says nothing of these.
    lost.addEventListener("abort", () => {
      this.advance();
      this.unproven.length = 0;
    });
  }

  get last(): string | null {
    this.advance();
    return this.proven;
  }

  add(id: string): void {
    this.advance();
    if (!this.lost.aborted) this.unproven.push({ id, passedAt: performance.now() });
  }

  private advance(): void {
    const count = this.unproven.findLastIndex(({ passedAt }) => passedAt < this.shard.inStepUntil) + 1;
    this.proven = this.unproven.splice(0, count).at(-1)?.id ?? this.proven;
  }
}
