import type { Placement } from "../tree/tree.js";
import { ReplyStream } from "../turn/reply-stream.js";
import type { ModelCall, Turn } from "../turn/types.js";

/** A labelled call, and where it stands in its session. */
export interface PlacedCall {
  readonly call: ModelCall;
  readonly placement: Placement;
  /** These two are what the client says about being a retry. An equal body alone does not make it one. */
  readonly idempotencyKey: string | null;
  readonly isRetry: boolean;
}

/** A reply that is being sampled or written. It outlives the request that began it, so that a retry can take it over. */
export class PendingReply extends ReplyStream {
  /** The requests that wait for it. */
  waiters = 1;
  /** Another call with the same request has failed meanwhile. A retry with no key is then of that call, and must not join this one. */
  hasEqualCallFailed = false;
  /** A replayed reply is held back where its time can change what the agent's tools do. */
  waitMs = 0;
  abandonTimer: NodeJS.Timeout | undefined = undefined;

  constructor(
    readonly placed: PlacedCall,
    /** The pause clock's reading at its start. */
    readonly pausedBeforeMs: number,
  ) {
    super();
  }

  /** For a reply that was sampled earlier. */
  writeWhole({ reply: { id, reasoning, content }, promptLength }: Pick<Turn, "reply" | "promptLength">): void {
    this.begin({ id, promptLength });
    if (reasoning) this.write({ type: "reasoning", text: reasoning });
    if (content) this.write({ type: "text", text: content });
  }

  answers({ placement }: Pick<PlacedCall, "placement">): boolean {
    return placement.keys.request === this.placed.placement.keys.request;
  }

  /** The client says that it is repeating the request that began this reply. */
  isRetriedBy({ idempotencyKey, isRetry }: PlacedCall): boolean {
    if (idempotencyKey !== this.placed.idempotencyKey) return false;
    return idempotencyKey !== null || (isRetry && !this.hasEqualCallFailed);
  }
}
