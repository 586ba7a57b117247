import { setTimeout as sleep } from "node:timers/promises";
import { InputError, messageOf } from "../../../src/shared/errors.js";
import { displayUrl } from "../../../src/shared/url.js";
import type { ServerEngine } from "../engine.js";

export interface ReplicaRules {
  /** Sessions may fill this much, so a server that comes back with less stays out. */
  readonly contextLength: number | null;
  readonly probeEveryMs: number;
}

const MAX_DOUBLINGS = 6;

/** One server of a pool: its health, and the calls that run on it. */
export class Replica {
  /** Why it is down, or null while it is up. */
  failure: string | null = null;
  /** How often it has gone down since it last finished a call. Each time doubles its rest, as a probe proves little. */
  relapses = 0;
  /** It came back with another model, or a shorter context. */
  private unfit = false;
  private readonly running = new Set<Promise<unknown>>();
  private readonly closed = new AbortController();
  private watching = false;
  private drained: Promise<void> | null = null;

  constructor(
    readonly id: number,
    /** It can hold a secret. `name` is for showing. */
    readonly url: string,
    readonly engine: ServerEngine,
    private readonly rules: ReplicaRules,
  ) {}

  get name(): string {
    return displayUrl(this.url);
  }

  get calls(): number {
    return this.running.size;
  }

  get state(): "up" | "down" | "unfit" | "draining" {
    if (this.drained) return "draining";
    if (this.unfit) return "unfit";
    return this.failure === null ? "up" : "down";
  }

  track<T>(call: Promise<T>): Promise<T> {
    this.running.add(call);
    return call.finally(() => this.running.delete(call));
  }

  /** Rejects unless the server is fit to take sessions. */
  async probe(): Promise<void> {
    const length = await this.engine.probe(this.closed.signal);
    const needed = this.rules.contextLength;
    if (length && needed && length < needed)
      throw new InputError(`its context length is ${length}, and sessions may fill ${needed}`);
  }

  /** It stays down until a probe succeeds. */
  markDown(error: unknown): void {
    this.failure = messageOf(error);
    if (!this.watching) void this.watch();
  }

  /** Closes it once its calls have ended. The pool gives it no new ones. */
  drain(): Promise<void> {
    this.drained ??= Promise.allSettled(this.running).then(() => this.close());
    return this.drained;
  }

  close(): Promise<void> {
    this.closed.abort();
    return this.engine.close();
  }

  private async watch(): Promise<void> {
    const { signal } = this.closed;
    this.watching = true;
    const restMs = this.rules.probeEveryMs * 2 ** Math.min(this.relapses++, MAX_DOUBLINGS);
    while (this.failure !== null && !signal.aborted) {
      try {
        await sleep(restMs, null, { signal, ref: false });
        await this.probe();
        this.failure = null;
        this.unfit = false;
      } catch (error) {
        this.failure = messageOf(error);
        this.unfit ||= error instanceof InputError;
      }
    }
    this.watching = false;
  }
}
