import type { ErrorCode } from "../../common/http/errors.js";
import type { SessionRecord } from "../store/store.js";

/** How one generation ended, for metrics and logs. A retry that joins or replays one makes no report. */
export interface CallReport {
  readonly session: SessionRecord;
  readonly result: "stored" | "cancelled" | ErrorCode;
  readonly ms: number;
  /** 0 for a call that was refused. */
  readonly promptTokens: number;
  readonly sampledTokens: number;
}
