import type { GatewayInfo, Sampling } from "../../common/api.js";
import type { Placement } from "../tree/tree.js";
import type { Provenance } from "../turn/tokens.js";
import type { ModelCall, ReplyStart, TextDelta, Turn, Warning } from "../turn/types.js";
import type { UpdateRules } from "./versioned-generation.js";

/** One call, where it stands in its session. */
export interface Question {
  readonly sessionId: string;
  readonly openedAt: Date;
  readonly sampling: Sampling;
  readonly call: ModelCall;
  readonly placement: Placement;
  readonly turns: readonly Turn[];
  readonly updates: UpdateRules;
  readonly prefixCache: Provenance["prefix_cache"];
}

/** The session's side of a reply in the making. */
export interface Watcher {
  readonly signal: AbortSignal;
  /** The least of the session's limit, the agent's and the budget. It can be infinite. */
  readonly maxTokens: number;
  /** Call it once no refusal can follow. */
  accept(start: ReplyStart): void;
  /** Draws a token from the budget, if there is one. */
  take(): boolean;
  /** The model is not silent. */
  heard(tokens: number): void;
  /** The engine has no room for the call, which waits. */
  turnedAway(): void;
  emit(delta: TextDelta): void;
}

type Recorded = "parent" | "branch" | "contextIds" | "sampled" | "promptLength" | "replyLength" | "reply";

export interface Answer extends Pick<Turn, Recorded | "promptDigest" | "sampleDigest"> {
  readonly maxTokens: number | null;
  readonly overrun: number;
  readonly warnings: readonly Warning[];
}

/** What answers calls: a model on an engine, or a hosted API. */
export interface Policy {
  readonly info: GatewayInfo;
  recording(sampling: Sampling): Provenance;
  /** The length that the prompt would have. */
  measure(question: Question): Promise<number>;
  /** Does all that can refuse the call cheaply, and gives the function that answers it. */
  prepare(question: Question): Promise<(watcher: Watcher) => Promise<Answer>>;
  release(sessionId: string): void;
}
