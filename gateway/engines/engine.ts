import { randomInt } from "node:crypto";
import type { LOGPROBS_MODES, Sampling, Version } from "../../common/api.js";
import type { Image } from "../turn/images.js";
import type { TokenBatch } from "../turn/tokens.js";
import type { FinishReason, OutputFormat } from "../turn/types.js";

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

/** Its queue is full, or it is paused or loading. It is worth asking again, for as long as a token is waited for. */
export class EngineBusy extends EngineAborted {}

/** Ends a generation, and says nothing against the server: it refused the request, or we have had enough. */
export class NoEngineFault extends Error {}

/** For each request. Engines' own seeds are fixed or coarse, so replicas and restarts would repeat a group's samples. */
export const freshSeed = (): number => randomInt(2 ** 31);

/** The images of a prompt, in order. The engine is sent one `tokenId` in place of each span, and every image's bytes. */
export interface PromptImages {
  readonly tokenId: number;
  readonly spans: readonly { readonly image: Image; readonly start: number; readonly end: number }[];
  /** For an engine that itself adds to the id on each side of an image: what it is sent in place of such an id. */
  readonly unpadded?: ReadonlyMap<number, readonly number[]> | undefined;
}

/** The experts that a request's passes used, as its engine sent them. The sink checks them. */
export interface EngineRoutes {
  readonly experts: Uint8Array | Uint16Array | Int32Array;
  /** Positions, layers, and experts for each. Without it, the model's configuration gives the last two. */
  readonly shape?: readonly number[] | undefined;
}

/** Some of one request's sampled tokens, and their weights by the engine's own label. `end` is excluded. */
export interface EngineVersion {
  readonly version: Version;
  readonly start: number;
  readonly end: number;
}

export interface EngineRequest {
  /** Calls with one key share a prefix, and so should go to one replica. */
  readonly sessionId: string;
  /** The data-parallel rank that is to take it. A server's engine fills this in for its wire format. */
  readonly rank?: number | undefined;
  readonly promptIds: Uint32Array;
  readonly sampling: Sampling & { readonly max_tokens: number };
  readonly stopIds: readonly number[];
  /** For an engine that `takesSchema`: a grammar holds the tokens to this, from the first. Their logprobs are not read. */
  readonly schema?: OutputFormat["schema"] | undefined;
  /** A cached prefix may be reused only by requests with the same salt. */
  readonly cacheSalt?: string | null;
  /** For an engine that `takesImages`, and only if the prompt has some. */
  readonly images?: PromptImages | undefined;
  /** For an engine that `givesRoutes`: asks for the routed experts from this position of `promptIds` on. */
  readonly routesFrom?: number | undefined;
  /** For an engine that `repliesWhole`, and with `routesFrom`: asks it to end soon, with what it has. */
  readonly interrupt?: AbortSignal;
}

/** Where an engine puts what it samples. It is synchronous, and ends the generation by throwing. */
export interface TokenSink {
  /** Before any tokens. The digest is of what the engine was really given, as late as its client can see that. */
  notePrompt(digest: string): void;
  /** With images, in place of `notePrompt`: the ids that the engine says it used, once it had expanded them. */
  noteExpandedPrompt(ids: readonly number[]): void;
  /** The sink checks the values, for every engine. */
  push(batch: TokenBatch<unknown>): void;
  /** After a request's last tokens, if the engine labels its weights. */
  noteVersions(versions: readonly EngineVersion[]): void;
  /** Last of all, also after an abort, if routes were asked for and came. Until then no token is kept. */
  noteRoutes(routes: EngineRoutes): void;
}

/** It knows what it holds, so that after a failure another request can carry the reply on. */
export interface ResumableSink extends TokenSink {
  /** How many tokens it holds. */
  readonly length: number;
  /** Set once it holds a whole reply, though the request that sent it may then have failed. */
  readonly finishReason: FinishReason | null;
  /** Which of several servers the next request goes to. */
  noteReplica?(name: string): void;
  /** The request, for only the tokens that are still to come. */
  remainderOf(request: EngineRequest): EngineRequest;
}

/** Ids in; token batches out. */
export interface Engine {
  /** The name that the engine serves the model under. */
  readonly modelName: string;
  readonly contextLength: number | null;
  /** It honours a request's `cacheSalt`. */
  readonly saltsCache?: boolean;
  /** It has grammars for a request's `schema`, as far as is known. */
  readonly takesSchema?: boolean;
  readonly takesImages?: boolean;
  readonly givesRoutes?: boolean;
  /** To drop its call would lose the whole reply and favour short ones, so a pause asks it to end, and waits. */
  readonly repliesWhole?: boolean;
  /** The longest wait for a token. */
  readonly timeoutMs?: number;
  logprobsMode(sampling: Sampling): LogprobsMode;
  /** Rejects on any failure, on abort, and when the sink throws. The engine stops working in each case. */
  generate(request: EngineRequest, sink: ResumableSink, signal: AbortSignal): Promise<FinishReason>;
  /** The server's own ids for this text, with no BOS and with special tokens parsed. Null if it has no such route. */
  tokenize?(text: string, signal: AbortSignal): Promise<number[] | null>;
  /** The session will make no more calls. */
  release?(sessionId: string): void;
  close(): Promise<void>;
}

/** What a server says of the model. */
export interface Served {
  readonly contextLength: number | null;
  /** The model that an adapter is on, and null for any other. */
  readonly base: string | null;
}

/** An engine that is one server. */
export interface ServerEngine extends Engine {
  readonly timeoutMs: number;
  /** A connection lies idle. A restart would have closed it, so this is the process that answered last. */
  readonly isConnected: boolean;
  /** As at the start. Null if it did not answer, and its name and length were given. */
  readonly served: Served | null;
  tokenize(text: string, signal: AbortSignal): Promise<number[] | null>;
  /** Rejects unless it says that it is healthy. */
  ping(signal: AbortSignal): Promise<void>;
  /** Asks again. Rejects with `InputError` if the model is gone. */
  describe(signal: AbortSignal): Promise<Served | null>;
}
