// Everything for people goes through here: a result to standard output, and the rest to standard error.
import { createLogUpdate } from "log-update";
import { printable, printableLine } from "../../common/escape.js";
import { type LogLevel, log, textLine } from "../../common/log.js";
import type { Progress } from "../../gateway/model/hub.js";
import { jsonLine } from "../observe/log-entry.js";
import { captureStrayOutput } from "../observe/stray-output.js";

const BAR_WIDTH = 24;
const LABEL_WIDTH = 18;

let lastLine: ReturnType<typeof createLogUpdate> | undefined;
let isJson = false;

export function setLogging(format: "text" | "json", level: LogLevel): void {
  log.level = level;
  if (format === "text" || isJson) return;
  isJson = true;
  // Taken before the stream is captured.
  const write = process.stderr.write.bind(process.stderr);
  log.sink = (entry) => write(`${jsonLine(entry)}\n`);
  captureStrayOutput(log.write);
}

const hasBar = (): boolean => process.stderr.isTTY && !isJson;

/** Draws a bar on the terminal's last line, until the next entry of the log. Where there is no terminal, it does nothing. */
export function drawBar(done: number, total: number, status: string): void {
  if (!hasBar()) return;
  if (!lastLine) {
    lastLine = createLogUpdate(process.stderr, { showCursor: true });
    log.sink = (entry) => {
      clearBar();
      process.stderr.write(textLine(entry));
    };
  }
  lastLine(`${"█".repeat((BAR_WIDTH * done) / total).padEnd(BAR_WIDTH, "░")} ${printableLine(status)}`);
}

export function clearBar(): void {
  lastLine?.clear();
}

export function printTable(lines: readonly (readonly [string, string])[]): void {
  const row = ([label, text]: readonly [string, string]): string =>
    label.padEnd(LABEL_WIDTH) + text.replaceAll("\n", "\n".padEnd(LABEL_WIDTH + 1));
  const message = lines.map(row).join("\n");
  if (isJson) log.sink({ level: "info", event: "summary", message });
  else console.log(printable(message));
}

/** A bar for each long job, or a line for each quarter of it when there is no terminal. */
export function byteProgress(): Progress {
  let quarter = -1;
  return (label, done, total) => {
    const status = `${label}: ${Math.round(done / 1e6)} of ${Math.round(total / 1e6)} MB`;
    const reached = Math.floor((4 * done) / total);
    if (done === total || (!hasBar() && reached !== quarter)) log.info(status);
    else drawBar(done, total, status);
    quarter = reached;
  };
}
