// The process's one log. A level and an event are fields, never read from a message's words.
import { printable, printableJson } from "./escape.js";
import { hideSecrets } from "./secrets.js";

export const LOG_LEVELS = ["debug", "info", "warn", "error"] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];
export type LogFields = Readonly<Record<string, unknown>>;

export interface LogEntry {
  readonly level: LogLevel;
  readonly event: string;
  /** All that the text format shows. */
  readonly message: string;
  readonly fields?: LogFields;
}

export const textLine = ({ message }: LogEntry): string => `${printable(hideSecrets(message))}\n`;

export function jsonLine({ level, event, message, fields }: LogEntry): string {
  const line = JSON.stringify({ time: new Date(), level, event, message, ...fields }, (_, value: unknown) =>
    typeof value === "string" ? hideSecrets(value) : value,
  );
  return printableJson(line);
}

type Bar = (done: number, total: number, status: string) => void;

export const log = {
  level: "info" as LogLevel,
  /** Writes at any level. The command line puts its own here. */
  sink: (entry: LogEntry): void => void process.stderr.write(textLine(entry)),
  /** Shows how far a long job is, until the next entry. Only the command line sets it, and only on a terminal. */
  bar: undefined as Bar | undefined,
  shows: (level: LogLevel): boolean => LOG_LEVELS.indexOf(level) >= LOG_LEVELS.indexOf(log.level),
  write: (entry: LogEntry): void => (log.shows(entry.level) ? log.sink(entry) : undefined),
  info: (message: string): void => log.write({ level: "info", event: "note", message }),
  /** Something that the user may want to change. */
  warn: (text: string): void => log.write({ level: "warn", event: "warning", message: `Warning: ${text}` }),
  /** A failure of the infrastructure, which an operator should look at. */
  alarm: (message: string, fields: LogFields = {}): void =>
    log.write({ level: "warn", event: "alarm", message, fields }),
  error: (text: string): void => log.write({ level: "error", event: "error", message: `rollcage: ${text}` }),
};

/** A runner puts the episode's ids into a session's metadata. The rest of it is the caller's, and can be anything. */
export function idsOfSession(id: string, metadata: LogFields): Record<string, string> {
  const ids: Record<string, string> = { session_id: id };
  for (const name of ["episode_id", "group_id", "task_id"]) {
    const value = metadata[name];
    if (typeof value === "string" || typeof value === "number") ids[name] = String(value).slice(0, 1024);
  }
  return ids;
}
