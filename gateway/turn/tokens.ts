// Sampled tokens, as they go from an engine to the store.
import type { Version, WeightsStatus } from "../../common/api.js";

/**
 * Each array has one entry for each token. On the way they are checked, cut and joined by name, so a further one is
 * declared here, filled in by its engine and written by the store.
 */
export interface TokenArrays<Value = number> {
  readonly ids: readonly Value[];
  readonly logprobs: readonly Value[];
}

/** What an engine gives at one time. */
export interface TokenBatch<Value = number> extends TokenArrays<Value> {
  /** From an engine that knows its weights. Otherwise the gateway goes by the trainer's last resume. */
  readonly version?: Version | null | undefined;
  /** Which of several servers sampled it. */
  readonly replica?: string | undefined;
}

/** Consecutive tokens of one reply, from one set of weights. */
export interface VersionRun {
  readonly tokens: number;
  readonly version: Version | null;
  /** How many resumes had come before their request to the engine. */
  readonly resumes: number;
  readonly replica?: string | undefined;
}

/** All the batches of one reply, joined. */
export interface SampledTokens extends Omit<TokenArrays, "ids" | "logprobs"> {
  readonly ids: Uint32Array;
  readonly logprobs: Float64Array;
  /** They cover the ids, in order. */
  readonly versions: readonly VersionRun[];
}

/** What it took to fit a reply to its schema, in tokens. Each name is a reason in a session's `excluded`. */
export interface Refit {
  /** The end of its ids, sampled under a grammar. They are not the policy's own distribution, so they are context. */
  readonly constrained: number;
  /** Answers that did not fit, and were dropped. */
  readonly unfit: number;
  /** Answers that a pause or an outage broke off. The budget does not count them. */
  readonly interrupted: number;
}

/** How many of a turn's ids, from the first, the policy sampled freely. Only those can be trained. */
export const freeLength = (turn: {
  readonly replyLength: number;
  readonly reply: { refit?: Refit | undefined };
}): number => turn.replyLength - (turn.reply.refit?.constrained ?? 0);

/** The runs that cover the first `count` tokens. */
export function firstRuns(runs: readonly VersionRun[], count: number): VersionRun[] {
  let left = count;
  return runs.flatMap((run) => {
    const tokens = Math.min(run.tokens, left);
    left -= tokens;
    return tokens > 0 ? [{ ...run, tokens }] : [];
  });
}

/** Which weights the engines hold. */
export interface WeightsState extends WeightsStatus {
  /** New at each resume, since a version's name can come again after a rollback. A store may hold none. */
  readonly salt: string | null;
  /** Of the model that the version names. */
  readonly fingerprint: string;
}

/** How a policy's tokens come about, besides its fingerprint. A session keeps this from its start. */
export interface Provenance {
  readonly has_tokens: boolean;
  readonly logprobs_mode: string;
  readonly special_tokens: string;
  /** What keeps a cached prefix from outliving its weights. A hosted API's sessions have none. */
  readonly prefix_cache?: "salted" | "flushed" | "unsalted" | undefined;
  /** A digest of the chat template and its settings. A hosted API's sessions, and older ones, have none. */
  readonly template?: string | undefined;
  readonly routed_experts?: true | undefined;
  /** The id that stands for an image before the engine expands it, if the model is shown images. */
  readonly image_token?: number | undefined;
}

export function concatIds(parts: readonly Uint32Array[]): Uint32Array {
  const whole = new Uint32Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}
