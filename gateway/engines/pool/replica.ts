import { setTimeout as sleep } from "node:timers/promises";
import { SharedWork } from "../../../common/async.js";
import { InputError, messageOf } from "../../../common/errors.js";
import { displayUrl } from "../../../common/http/url.js";
import { backoffMs } from "../../../common/retry.js";
import { EngineBusy, EngineUnavailable, type Served, type ServerEngine } from "../engine.js";

export interface ReplicaRules {
  /** Sessions may fill this much, so a server that comes back with less stays out. */
  readonly contextLength: number | null;
  readonly probeEveryMs: number;
  /** Rejects with `InputError` if the server's ids mean other text. Gives false if it has no way to tell. */
  readonly compareTokenizer: (engine: ServerEngine, signal: AbortSignal) => Promise<boolean>;
  /** What the first replica to answer had under the model. All must have the same. */
  base?: Served["base"];
}

const MAX_DOUBLINGS = 6;

const kindOf = (base: Served["base"]): string => (base === null ? "a whole model" : `an adapter on ${base}`);

/** One server of a pool: its health, and the calls that run on it. */
export class Replica {
  /** Why it is down, or null while it is up. */
  failure: string | null = null;
  /** How often it has gone down since it last finished a call. Each time doubles its rest, as a probe proves little. */
  outagesInARow = 0;
  /** It came back with another model or tokenizer, or a shorter context. */
  private unfit = false;
  private hasPassedCheck = false;
  private canTokenize = false;
  private readonly checking = new SharedWork();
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

  /** Rejects unless the server is healthy, and fit to take sessions. */
  async probe(): Promise<void> {
    const { signal } = this.closed;
    // The probe's own connection must not vouch for the server.
    this.hasPassedCheck = false;
    await this.engine.ping(signal);
    await this.checking.join(() => this.check(), signal);
  }

  /** For each call. A server can restart between two calls and fail neither, so it is checked unless that is ruled out. */
  async ready(signal: AbortSignal): Promise<void> {
    if (this.hasPassedCheck && this.engine.isConnected) return;
    await this.checking
      .join(() => this.check(), signal)
      .catch((error: unknown) => {
        // Whatever the status, the call is not to blame, and another replica can take it.
        throw error instanceof InputError || error instanceof EngineUnavailable
          ? error
          : new EngineUnavailable(messageOf(error));
      });
  }

  /** Rejects with `InputError` if the server's model is not the pool's in more than its name. */
  async compareModel(served: Served | null): Promise<void> {
    const { rules } = this;
    try {
      this.canTokenize = await rules.compareTokenizer(this.engine, this.closed.signal);
    } catch (error) {
      // A server that was started with no tokenizer always fails this.
      if (this.canTokenize || error instanceof InputError || error instanceof EngineBusy) throw error;
    }
    if (!served) return;
    if (rules.base === undefined) rules.base = served.base;
    if (rules.base !== served.base)
      throw new InputError(`its ${this.engine.modelName} is ${kindOf(served.base)}, and not ${kindOf(rules.base)}`);
  }

  /** It stays down until a probe succeeds. */
  markDown(error: unknown): void {
    this.noteFailure(error);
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

  private async check(): Promise<void> {
    this.hasPassedCheck = false;
    const served = await this.engine.describe(this.closed.signal);
    const [length, needed] = [served?.contextLength, this.rules.contextLength];
    if (length && needed && length < needed)
      throw new InputError(`its context length is ${length}, and sessions may fill ${needed}`);
    await this.compareModel(served);
    [this.hasPassedCheck, this.unfit] = [true, false];
  }

  private noteFailure(error: unknown): void {
    this.failure = messageOf(error);
    this.unfit ||= error instanceof InputError;
    this.hasPassedCheck = false;
  }

  private async watch(): Promise<void> {
    const { signal } = this.closed;
    this.watching = true;
    const restMs = backoffMs(Math.min(this.outagesInARow++, MAX_DOUBLINGS), this.rules.probeEveryMs);
    while (this.failure !== null && !signal.aborted) {
      try {
        await sleep(restMs, null, { signal, ref: false });
        await this.probe();
        this.failure = null;
      } catch (error) {
        this.noteFailure(error);
      }
    }
    this.watching = false;
  }
}
