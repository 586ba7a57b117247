import type { ErrorCode } from "../../common/http/errors.js";
import type { UpdateRules } from "../policy/across-updates.js";
import type { Policy } from "../policy/policy.js";
import type { SessionRecord, SessionStore } from "../store/store.js";

/** What all of a gateway's sessions share. */
export interface Services {
  readonly policy: Policy;
  readonly store: SessionStore;
  readonly updates: UpdateRules;
  /** How long a reply is sampled on with nobody waiting for it. */
  readonly reattachMs: number;
  /** A client that gives up after the engine has been silent for this long was failed by the engine. */
  readonly stallMs: number;
  readonly limits: SessionLimits;
  readonly onCall: ((report: CallReport) => void) | undefined;
  /** The session has left memory, and so can whatever else is kept for it. */
  readonly onUnload: (sessionId: string) => void;
}

export interface SessionLimits {
  /** Sessions in memory. Idle ones make room, so only this many with a call under way lead to a refusal. */
  readonly live: number;
  /** A session with no call for this long leaves memory, and comes back from the store. */
  readonly idleMs: number;
  /** Requests of one session that are being read or answered. */
  readonly callsAtOnce: number;
  /** Whatever a session's own budget says. */
  readonly turns: number;
}

export const SESSION_LIMITS: SessionLimits = {
  live: 10_000,
  idleMs: 60_000,
  callsAtOnce: 256,
  turns: 20_000,
};

/** How the sampling of one reply ended, for metrics and logs. One that is joined, sent again or replayed makes no report. */
export interface CallReport {
  readonly session: SessionRecord;
  readonly result: "stored" | "cancelled" | ErrorCode;
  readonly ms: number;
  /** 0 for a call that was refused. */
  readonly promptTokens: number;
  readonly sampledTokens: number;
}
