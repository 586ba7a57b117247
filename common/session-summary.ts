import type { Fault, Version } from "./api.js";

/** What a finalized session's calls amount to. It is stored as JSON, so a new field must be optional. */
export interface SessionSummary {
  /** That of its last token or, if it has none or a call was lost, the one being served when it ended. */
  readonly version: Version | null;
  readonly minVersion: Version | null;
  readonly maxVersion: Version | null;
  readonly turns: number;
  /** Summed over its own turns. */
  readonly promptTokens?: number;
  readonly sampledTokens: number;
  /** Those among `sampledTokens` that an earlier attempt paid for. */
  readonly resumedTokens?: number;
  /** A fork's replayed tokens, which are its source's, and not among `sampledTokens`. */
  readonly inheritedTokens?: number;
  readonly trainedTokens: number;
  /** In tokens, with the reply. */
  readonly longestContext: number;
  readonly rows: number;
  /** Rows by their `branch_reason`. */
  readonly branches: Readonly<Record<string, number>>;
  readonly malformedCalls: number;
  /** Replies that a token limit ended. */
  readonly lengthStops: number;
  /** Calls that were refused for their prompt's length. */
  readonly overflows: number;
  /** Calls that were refused because a program other than the agent made them. */
  readonly foreignCalls?: number;
  /** Answers that had to fit a schema. Of those, the ones sampled again, the ones from a grammar, and the ones that never fitted. */
  readonly answers?: Readonly<Record<"asked" | "resampled" | "constrained" | "unmet", number>>;
  /** Calls that the engine or the gateway failed, recovered or not. */
  readonly faults: number;
  /** The first that no retry made up for. */
  readonly fault: Fault | null;
  /** Time with a model call under way. */
  readonly modelMs: number;
}
