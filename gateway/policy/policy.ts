import type { GatewayInfo, Sampling } from "../../common/api.js";
import type { Placement } from "../tree/tree.js";
import type { Image } from "../turn/images.js";
import type { ReplyStream } from "../turn/reply-stream.js";
import type { Routes } from "../turn/routes.js";
import type { Provenance } from "../turn/tokens.js";
import type { ModelCall, Turn, Warning } from "../turn/types.js";
import type { UpdateRules } from "./across-updates.js";

/** One call, where it stands in its session. */
export interface TurnRequest {
  readonly sessionId: string;
  readonly openedAt: Date;
  readonly sampling: Sampling;
  readonly call: ModelCall;
  readonly placement: Placement;
  readonly turns: readonly Turn[];
  readonly updates: UpdateRules;
  readonly prefixCache: Provenance["prefix_cache"];
  /** One of the call's, or of an earlier turn's. */
  imageOf(digest: string): Image;
}

/** One reply's draw on its session's budget. */
export interface TokenReservation {
  /** The least of the session's limit, the agent's and the budget. It can be infinite. */
  readonly maxTokens: number;
  /** Grants one more token, if the session has one left. */
  take(): boolean;
  /** For tokens that were lost through no fault of the policy's. */
  giveBack(tokens: number): void;
}

type Recorded = "parent" | "branch" | "contextIds" | "sampled" | "promptLength" | "replyLength" | "reply";

export interface TurnResult extends Pick<Turn, Recorded | "images" | "promptDigest" | "sampleDigest"> {
  readonly routes?: Routes | undefined;
  readonly maxTokens: number | null;
  /** How many tokens arrived after a stop sequence or the budget had ended the reply, or without their routes. */
  readonly overrun: number;
  readonly warnings: readonly Warning[];
}

export interface PreparedTurn {
  /** Writes the reply's text to the stream as it comes, and stops when the stream is cancelled. */
  sample(reservation: TokenReservation, stream: ReplyStream): Promise<TurnResult>;
}

/** What answers calls: a model on an engine, or a hosted API. */
export interface Policy {
  readonly info: GatewayInfo;
  provenance(sampling: Sampling): Provenance;
  /** The call as this model takes it. It is placed in that form. */
  adapt?(call: ModelCall): ModelCall;
  /** The length that the prompt would have. */
  measure(request: TurnRequest): Promise<number>;
  /** Does all that can refuse the call cheaply. */
  prepare(request: TurnRequest, stream: ReplyStream): Promise<PreparedTurn>;
  /** The session's recording has answered this call. */
  replayed?(turn: Turn, asked: Pick<TurnRequest, "call" | "placement">): void;
  /** The session will make no more calls. */
  release?(sessionId: string): void;
}
