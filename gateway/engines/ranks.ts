// Each data-parallel rank of a server has a prefix cache of its own, and the server spreads calls with no regard to it.
import { messageOf } from "../../common/errors.js";
import { SessionAffinity } from "./session-affinity.js";

/** A server can grow while it runs, and its new ranks would get no call. */
const RECOUNT_MS = 30_000;
const COUNT_TIMEOUT_MS = 5000;

/** How vLLM and SGLang name a rank that they do not have, which they say before they sample. */
const NO_SUCH_RANK = /(data_parallel_rank |routed_dp_rank=|DP rank )\d+ (is )?(out of range|not active)/;

/** Keeps each session on one rank of a server. */
export class Ranks {
  private readonly affinity = new SessionAffinity<number>();
  private usable: readonly number[] = [];
  private countedAt = 0;
  /** Where ties go. Gateways that share a server would otherwise all fill its first ranks. */
  private readonly first = Math.random();

  constructor(private readonly count: (signal: AbortSignal) => Promise<number>) {}

  /** A failure leaves the ranks as they were, since a call does without one. */
  async recount(): Promise<void> {
    this.countedAt = Date.now();
    const count = await this.count(AbortSignal.timeout(COUNT_TIMEOUT_MS)).catch(() => null);
    if (count === null) return;
    const first = Math.floor(this.first * count);
    this.usable = count > 1 ? Array.from({ length: count }, (_, at) => (first + at) % count) : [];
  }

  /** With no rank, the server chooses. */
  async run<T>(sessionId: string, call: (rank?: number) => Promise<T>): Promise<T> {
    if (Date.now() - this.countedAt >= RECOUNT_MS) void this.recount();
    const rank = this.usable.length > 0 ? this.affinity.choose(sessionId, this.usable) : undefined;
    if (rank === undefined) return call();
    try {
      return await this.affinity.runOn(sessionId, rank, () => call(rank));
    } catch (error) {
      if (!NO_SUCH_RANK.test(messageOf(error))) throw error;
      this.usable = this.usable.filter((each) => each !== rank);
      return call();
    }
  }

  release(sessionId: string): void {
    this.affinity.release(sessionId);
  }
}
