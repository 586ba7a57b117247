import { promptDigest } from "../turn/digests.js";
import type { FinishReason } from "../turn/types.js";
import type { Engine, EngineRequest, EngineSink } from "./engine.js";

/** One generation, which several requests can work on in turn. Its sink sees one prompt and one reply. */
export class Handover {
  /** The sink has accepted these, so they are ids. */
  private readonly delivered: number[] = [];

  constructor(
    private readonly request: EngineRequest,
    private readonly sink: EngineSink,
  ) {}

  /** Set when a request that failed had sent the whole reply first. */
  get finishReason(): FinishReason | null {
    const { stopIds, sampling } = this.request;
    if (stopIds.includes(this.delivered.at(-1) ?? -1)) return "stop";
    return this.delivered.length === sampling.max_tokens ? "length" : null;
  }

  continueOn(
    engine: Engine,
    signal: AbortSignal,
    changes?: Pick<EngineRequest, "cacheSalt" | "interrupt">,
  ): Promise<FinishReason> {
    const { sink, delivered } = this;
    const request = Object.assign({}, this.request, changes);
    const onTokens: EngineSink["onTokens"] = (ids, logprobs, version) => {
      sink.onTokens(ids, logprobs, version);
      for (const id of ids) delivered.push(id as number);
    };
    if (delivered.length === 0)
      return engine.generate(request, { onPrompt: (digest) => sink.onPrompt(digest), onTokens }, signal);

    const context = [...request.promptIds, ...delivered];
    const sampling = { ...request.sampling, max_tokens: request.sampling.max_tokens - delivered.length };
    // The turn keeps the first prompt's digest, so the audit never sees this one.
    const onPrompt = (digest: string): void => {
      if (digest !== promptDigest(JSON.stringify(context)))
        throw new Error("the reply was continued from another prompt than its own");
    };
    const rest = { ...request, promptIds: Uint32Array.from(context), sampling };
    return engine.generate(rest, { onPrompt, onTokens }, signal);
  }
}
