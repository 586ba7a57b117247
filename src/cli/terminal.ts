// Everything for people goes through here: a result to standard output, and the rest to standard error.
import { createLogUpdate } from "log-update";
import { printable, printableLine } from "../../common/printable.js";
import { hideSecrets } from "../../common/secrets.js";
import type { Progress } from "../../gateway/model/hub.js";
import { jsonLine, LOG_LEVELS, type LogEntry, type LogLevel } from "../observe/log-entry.js";
import { captureStrayOutput } from "../observe/stray-output.js";

const BAR_WIDTH = 24;
const LABEL_WIDTH = 18;

let lastLine: ReturnType<typeof createLogUpdate> | undefined;
let leastLevel: LogLevel = "info";
/** Set in the JSON format. It is the stream's `write` from before that was captured. */
let writeJson: ((text: string) => void) | undefined;

export function setLogging(format: "text" | "json", level: LogLevel): void {
  leastLevel = level;
  if (format === "text" || writeJson) return;
  writeJson = process.stderr.write.bind(process.stderr);
  captureStrayOutput(log);
}

export const isLogged = (level: LogLevel): boolean => LOG_LEVELS.indexOf(level) >= LOG_LEVELS.indexOf(leastLevel);

const hasBar = (): boolean => process.stderr.isTTY && !writeJson;

/** Draws a bar on the terminal's last line, until the next `say`. Where there is no terminal, it does nothing. */
export function drawBar(done: number, total: number, status: string): void {
  if (!hasBar()) return;
  lastLine ??= createLogUpdate(process.stderr, { showCursor: true });
  lastLine(`${"█".repeat((BAR_WIDTH * done) / total).padEnd(BAR_WIDTH, "░")} ${printableLine(status)}`);
}

export function clearBar(): void {
  lastLine?.clear();
}

/** Whatever the level, for a line that programs wait for. */
export function announce(entry: LogEntry): void {
  clearBar();
  if (writeJson) writeJson(`${jsonLine(entry)}\n`);
  else process.stderr.write(`${printable(hideSecrets(entry.message))}\n`);
}

export function log(entry: LogEntry): void {
  if (isLogged(entry.level)) announce(entry);
}

/** A message begins with `rollcage:` if it is an error, and with `Warning` if it is one. */
export function say(message: string): void {
  if (message.startsWith("rollcage:")) log({ level: "error", event: "error", message });
  else if (message.startsWith("Warning")) log({ level: "warn", event: "warning", message });
  else log({ level: "info", event: "note", message });
}

export function printTable(lines: readonly (readonly [string, string])[]): void {
  const row = ([label, text]: readonly [string, string]): string =>
    label.padEnd(LABEL_WIDTH) + text.replaceAll("\n", "\n".padEnd(LABEL_WIDTH + 1));
  const message = lines.map(row).join("\n");
  if (writeJson) announce({ level: "info", event: "summary", message });
  else console.log(printable(message));
}

/** A bar for each long job, or a line for each quarter of it when there is no terminal. */
export function byteProgress(): Progress {
  let quarter = -1;
  return (label, done, total) => {
    const status = `${label}: ${Math.round(done / 1e6)} of ${Math.round(total / 1e6)} MB`;
    const reached = Math.floor((4 * done) / total);
    if (done === total || (!hasBar() && reached !== quarter)) say(status);
    else drawBar(done, total, status);
    quarter = reached;
  };
}
