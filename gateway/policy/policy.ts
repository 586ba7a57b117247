import type { GatewayInfo, Sampling } from "../../common/api.js";
import type { ReplyStart } from "../dialects/dialect.js";
import type { Placement } from "../tree/tree.js";
import type { ModelCall, TextDelta, Turn, Warning } from "../turn/types.js";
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
  readonly prefixCache: Recording["prefix_cache"];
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

type Recorded =
  "parent" | "branch" | "contextIds" | "sampledIds" | "logprobs" | "promptLength" | "replyLength" | "reply";

export interface Answer extends Pick<Turn, Recorded | "versions" | "promptDigest" | "sampleDigest"> {
  readonly maxTokens: number | null;
  readonly overrun: number;
  readonly warnings: readonly Warning[];
}

/** What a session's record depends on, besides the fingerprint. */
export interface Recording {
  readonly has_tokens: boolean;
  readonly logprobs_mode: string;
  readonly special_tokens: string;
  /** What keeps a cached prefix from outliving its weights. Sessions of the first format have none. */
  readonly prefix_cache?: "salted" | "flushed" | "unsalted" | undefined;
  /** A digest of the chat template and its settings. A hosted API's sessions, and older ones, have none. */
  readonly template?: string | undefined;
}

/** What answers calls: a model on an engine, or a hosted API. */
export interface Policy {
  readonly info: GatewayInfo;
  recording(sampling: Sampling): Recording;
  /** The length that the prompt would have. */
  measure(question: Question): Promise<number>;
  /** Does all that can refuse the call cheaply, and gives the function that answers it. */
  prepare(question: Question): Promise<(watcher: Watcher) => Promise<Answer>>;
  release(sessionId: string): void;
}
