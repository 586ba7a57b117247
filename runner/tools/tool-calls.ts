import { Mutex } from "async-mutex";
import { messageOf } from "../../common/errors.js";
import type { HostTool, ToolImage } from "./toolbox.js";

export const MAX_CALLS = 1000;
export const MAX_RESULT_BYTES = 100_000;
/** Past this much waiting in one episode, the agent's clock runs again, so that slow calls cannot stop it for ever. */
const UNCHARGED_MS = 600_000;

function bounded(result: string | ToolImage): string | ToolImage {
  if (typeof result !== "string") return result;
  const bytes = Buffer.from(result);
  const rest = bytes.length - MAX_RESULT_BYTES;
  return bytes.subarray(0, MAX_RESULT_BYTES).toString() + (rest > 0 ? `\n[${rest} more bytes were cut]` : "");
}

/** One episode's use of its host tools. Calls run one at a time, in order, so that no agent can flood a tool. */
export class ToolCalls {
  private readonly queue = new Mutex();
  private readonly failure = new AbortController();
  private readonly end = new AbortController();
  private unlisted: string | undefined;
  private count = 0;
  private unchargedMsLeft = UNCHARGED_MS;

  constructor(
    readonly tools: readonly HostTool[],
    private readonly clock: { pause(): () => void },
    private awaitsListing = false,
    private readonly seesImages = false,
  ) {}

  /** Fires when a tool fails on our side, after which the episode cannot be scored. */
  get failed(): AbortSignal {
    return this.failure.signal;
  }

  get fault(): string | undefined {
    return this.failed.reason ?? this.unlisted;
  }

  list(): readonly HostTool[] {
    this.awaitsListing = false;
    return this.tools;
  }

  /** A policy that was never shown its tools had no fair try. It has no say in what precedes its first reply. */
  onModelCall(): void {
    if (this.awaitsListing && this.tools.length > 0)
      this.unlisted = "the agent called the model before it listed the host tools; see its preset's mcp key";
  }

  /** No call starts afterwards, and the one under way is dropped. */
  revoke(): void {
    this.end.abort();
  }

  /** Gives null if there is no answer. A call that has started is not stopped by its caller leaving. */
  async call(
    tool: HostTool,
    args: Record<string, unknown>,
    abandoned: AbortSignal,
  ): Promise<string | ToolImage | null> {
    if (++this.count > MAX_CALLS) return `Error: an episode can make at most ${MAX_CALLS} calls to these tools`;
    return this.queue.runExclusive(async () => {
      if (abandoned.aborted || this.end.signal.aborted) return null;
      try {
        return bounded(await this.offTheClock(() => tool.call(args, this.end.signal, this.seesImages)));
      } catch (error) {
        if (!this.end.signal.aborted) this.failure.abort(`the tool ${tool.name} failed: ${messageOf(error)}`);
        return null;
      }
    });
  }

  private async offTheClock<T>(work: () => Promise<T>): Promise<T> {
    if (this.unchargedMsLeft <= 0) return work();
    const startedAt = performance.now();
    const resume = this.clock.pause();
    const timer = setTimeout(resume, this.unchargedMsLeft).unref();
    try {
      return await work();
    } finally {
      clearTimeout(timer);
      resume();
      this.unchargedMsLeft -= performance.now() - startedAt;
    }
  }
}
