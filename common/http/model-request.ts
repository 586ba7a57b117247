// A model call on its way from a tunnel to a gateway. The gateway gets the link's types from here.
import type { Rope } from "../../sidecar/link/rope.js";
import type { HeaderFields, ReplySink } from "./reply-sink.js";

export { Bodies, type Difference, lengthAfter, readDifference } from "../../sidecar/link/difference.js";
export { Rope } from "../../sidecar/link/rope.js";

/** In a request, it names the body, for later differences. The reply has it too once the gateway has read the body. */
export const BODY_HEADER = "x-rollcage-body";
/** The reply's value, if differences from that body can follow. */
export const BODY_KEPT = "kept";
/** The body is only the new bytes of this difference. */
export const DIFFERENCE_HEADER = "x-rollcage-difference";

export interface ModelRequest {
  readonly sessionId: string;
  /** Below the session. */
  readonly route: string;
  readonly isSse: boolean;
  readonly headers: HeaderFields;
  readonly body: Rope;
}

/** Gives a gateway in this process a POST, with no socket between. False if it is for no model route. */
export type PostDirectly = (request: ModelRequest, reply: ReplySink) => boolean;
