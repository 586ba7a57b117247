import type { LOGPROBS_MODES, Sampling, Version } from "../../src/shared/api.js";
import type { FinishReason } from "../types.js";

export type LogprobsMode = (typeof LOGPROBS_MODES)[number];

/**
 * The server stopped answering, or gave up. Whatever it sent before is sound, so another may go on from there.
 * No other error permits that.
 */
export class EngineUnavailable extends Error {
  override readonly name = "EngineUnavailable";
}

/** The generation was ended from outside, as for a weight update. It says nothing against the server. */
export class EngineAborted extends EngineUnavailable {}

/** Ends a generation, and says nothing against the server: it refused the request, or we have had enough. */
export class NoEngineFault extends Error {}

export interface EngineRequest {
  /** Calls with one key share a prefix, and so should go to one replica. */
  readonly sessionId: string;
  readonly promptIds: Uint32Array;
  readonly sampling: Sampling & { readonly max_tokens: number };
  readonly stopIds: readonly number[];
  /** A cached prefix may be reused only by requests with the same salt. */
  readonly cacheSalt?: string | null;
  /** For an engine that `repliesWhole`: asks it to end soon, with what it has. */
  readonly interrupt?: AbortSignal;
}

export interface EngineSink {
  /** Before any tokens. The digest is of what the engine was really given, as late as its client can see that. */
  onPrompt(digest: string): void;
  /** Unchecked: `sample` validates the values for every engine. `version` is for an engine that knows its weights. */
  onTokens(ids: readonly unknown[], logprobs: readonly unknown[], version?: Version | null): void;
}

/** Ids in; ids and logprobs out. */
export interface Engine {
  /** The name that the engine serves the model under. */
  readonly modelName: string;
  readonly contextLength: number | null;
  /** It honours a request's `cacheSalt`. */
  readonly saltsCache?: boolean;
  /** To drop its call would lose the whole reply and favour short ones, so a pause asks it to end, and waits. */
  readonly repliesWhole?: boolean;
  logprobsMode(sampling: Sampling): LogprobsMode;
  /** Rejects on any failure, on abort, and when the sink throws. The engine stops working in each case. */
  generate(request: EngineRequest, sink: EngineSink, signal: AbortSignal): Promise<FinishReason>;
  /** The server's own ids for this text, with no BOS and with special tokens parsed. Null if it has no such route. */
  tokenize?(text: string, signal: AbortSignal): Promise<number[] | null>;
  /** The session will make no more calls. */
  release?(sessionId: string): void;
  close(): Promise<void>;
}

/** An engine that is one server. */
export interface ServerEngine extends Engine {
  tokenize(text: string, signal: AbortSignal): Promise<number[] | null>;
  /** Gives the context length that it has now. Rejects if it is not ready, and with `InputError` if the model is gone. */
  probe(signal: AbortSignal): Promise<number | null>;
}
