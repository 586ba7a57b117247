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
