import { printableJson } from "../../common/printable.js";
import { hideSecrets } from "../../common/secrets.js";

export const LOG_LEVELS = ["debug", "info", "warn", "error"] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

export interface LogEntry {
  readonly level: LogLevel;
  readonly event: string;
  /** All that the text format shows. */
  readonly message: string;
  readonly fields?: Readonly<Record<string, unknown>>;
}

export function jsonLine({ level, event, message, fields }: LogEntry): string {
  const line = JSON.stringify({ time: new Date(), level, event, message, ...fields }, (_, value: unknown) =>
    typeof value === "string" ? hideSecrets(value) : value,
  );
  return printableJson(line);
}
