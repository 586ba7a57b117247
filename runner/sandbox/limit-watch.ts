// Which limit, if any, explains a failure. The kernel's counters carry no times, so they are read again and again.
import { setTimeout as sleep } from "node:timers/promises";
import { Mutex } from "async-mutex";
import type { Link } from "./link.js";
import type { Limit, LimitHits } from "./provider.js";

interface Watched {
  readonly link: Link;
  limitHits(): Promise<LimitHits>;
}

const SHORTEST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 20_000;
/** A count can cost a service a process, so the pause after it is this many times as long as it took. */
const PAUSE_PER_COUNT = 50;
/** A kill is counted before its victim has ended. */
const DYING_MS = 1000;

const risen = (before: LimitHits, now: LimitHits): Limit | undefined =>
  (["memory", "processes"] as const).find((limit) => now[limit] > before[limit]);

/** One sandbox's limits, from the end of its setup. */
export class LimitWatch {
  private atStage: LimitHits;
  /** The sandbox answered after these, so they are not what ended it. */
  private survived: LimitHits;
  private readonly counting = new Mutex();
  private readonly stopped = new AbortController();

  private constructor(
    private readonly sandbox: Watched,
    private readonly afterSetup: LimitHits,
  ) {
    this.atStage = afterSetup;
    this.survived = afterSetup;
    // It ends with the sandbox, whose loss is for its user to report.
    this.follow().catch(() => undefined);
  }

  static async start(sandbox: Watched): Promise<LimitWatch> {
    return new LimitWatch(sandbox, await sandbox.limitHits());
  }

  /** Call it when none of the last stage's processes is left. It throws if the sandbox has been lost. */
  async nextStage(): Promise<void> {
    const hits = await this.count();
    await this.sandbox.link.control("GET", "/ready");
    this.atStage = hits;
    this.survived = hits;
  }

  /** The limit that explains the loss of the sandbox or of a process, or else the failure of the present stage's work. */
  async exhausted(failure: "loss" | "stage"): Promise<Limit | undefined> {
    const now = await this.count();
    if (now.endedBy) return now.endedBy === "host" ? undefined : now.endedBy;
    if (this.showsHostKill(now)) return undefined;
    if (this.sandbox.link.ranOutOfDisk) return "disk";
    return risen(failure === "loss" ? this.survived : this.atStage, now);
  }

  /** Its machine ran out of memory, and killed one of its processes. */
  async hostKilled(): Promise<boolean> {
    return this.afterSetup.hostKills !== undefined && this.showsHostKill(await this.count());
  }

  stop(): void {
    this.stopped.abort();
  }

  private showsHostKill({ hostKills = 0 }: LimitHits): boolean {
    return hostKills > (this.afterSetup.hostKills ?? 0);
  }

  private count(): Promise<LimitHits> {
    return this.counting.runExclusive(() => this.sandbox.limitHits());
  }

  private async follow(): Promise<void> {
    const { link } = this.sandbox;
    const pause = (ms: number): Promise<void> => sleep(ms, undefined, { signal: this.stopped.signal, ref: false });
    for (let tookMs = 0; ; ) {
      await pause(Math.min(Math.max(PAUSE_PER_COUNT * tookMs, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS));
      const startedAt = performance.now();
      const hits = await this.count();
      tookMs = performance.now() - startedAt;
      if (!risen(this.survived, hits)) continue;
      await pause(DYING_MS);
      await link.answer(link.open("GET", "/ready"));
      if (!risen(hits, this.survived)) this.survived = hits;
    }
  }
}
