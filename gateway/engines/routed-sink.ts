// Routes come at a request's end, and those that another request gave could differ from the ones that sampled a token.
// So tokens wait here for their routes. If the request breaks off without any, they are dropped and sampled again.
import type { TokenBatch } from "../turn/tokens.js";
import type { FinishReason } from "../turn/types.js";
import type { Engine, EngineRequest, EngineRoutes, EngineVersion, ResumableSink } from "./engine.js";
import type { Sample } from "./sample.js";

class RoutedSink implements ResumableSink {
  private held: TokenBatch<unknown>[] = [];
  private versions: readonly EngineVersion[] = [];
  private wouldEnd: ReturnType<Sample["lookAhead"]> | undefined;

  constructor(
    private readonly sample: Sample,
    private readonly interrupt: () => void,
  ) {}

  get length(): number {
    return this.sample.length;
  }

  get finishReason(): FinishReason | null {
    return this.sample.finishReason;
  }

  remainderOf(request: EngineRequest): EngineRequest {
    this.dropHeld();
    return this.sample.remainderOf(request);
  }

  noteReplica(name: string): void {
    this.sample.noteReplica(name);
  }

  notePrompt(digest: string): void {
    this.sample.notePrompt(digest);
  }

  noteExpandedPrompt(ids: readonly number[]): void {
    this.sample.noteExpandedPrompt(ids);
  }

  push(batch: TokenBatch<unknown>): void {
    this.held.push(batch);
    this.wouldEnd ??= this.sample.lookAhead();
    if (this.wouldEnd(batch.ids)) this.interrupt();
  }

  noteVersions(versions: readonly EngineVersion[]): void {
    this.versions = versions;
  }

  noteRoutes(routes: EngineRoutes): void {
    const { sample, versions } = this;
    const [batches, tokens] = this.take();
    if (tokens === 0) return;
    sample.noteRoutes(routes, tokens);
    try {
      for (let batch = batches.shift(); batch; batch = batches.shift()) sample.push(batch);
    } finally {
      sample.noteVersions(versions);
      // What follows a cut.
      this.held = batches;
    }
  }

  /** Gives how many tokens that were. */
  dropHeld(): number {
    const [, tokens] = this.take();
    this.sample.noteDropped(tokens);
    return tokens;
  }

  private take(): [TokenBatch<unknown>[], number] {
    const batches = this.held.splice(0);
    [this.versions, this.wouldEnd] = [[], undefined];
    return [batches, batches.reduce((sum, { ids }) => sum + ids.length, 0)];
  }
}

/** A request is never closed early, which would lose its routes: `request.interrupt` asks the engine to end it. */
export async function generateWithRoutes(
  engine: Engine,
  request: EngineRequest & { readonly interrupt: AbortSignal },
  sample: Sample,
  cancel: AbortSignal,
): Promise<FinishReason> {
  const enough = new AbortController();
  const sink = new RoutedSink(sample, () => enough.abort());
  const interrupt = AbortSignal.any([request.interrupt, enough.signal]);
  try {
    const reason = await engine.generate({ ...request, interrupt }, sink, cancel);
    if (sink.dropHeld() > 0)
      throw new Error("it was asked for routed experts and gave none; start it with --enable-return-routed-experts");
    return reason;
  } finally {
    sink.dropHeld();
  }
}
