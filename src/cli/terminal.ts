// Where output goes: a result to standard output, and the log, with its bar, to standard error.
import { createLogUpdate } from "log-update";
import { printable, printableLine } from "../../common/escape.js";
import { jsonLine, log, textLine } from "../../common/log.js";

export type Row = readonly [label: string, text: string];

const BAR_WIDTH = 24;
const LABEL_WIDTH = 18;

let lastLine: ReturnType<typeof createLogUpdate> | undefined;
let isJson = false;

export const clearBar = (): void => lastLine?.clear();

/** On a terminal, the log gets a bar as its last line. */
export function useTerminalLog(): void {
  if (!process.stderr.isTTY) return;
  log.bar = (done, total, status) => {
    lastLine ??= createLogUpdate(process.stderr, { showCursor: true });
    lastLine(`${"█".repeat((BAR_WIDTH * done) / total).padEnd(BAR_WIDTH, "░")} ${printableLine(status)}`);
  };
  log.sink = (entry) => {
    clearBar();
    process.stderr.write(textLine(entry));
  };
}

/** From now on every line is a JSON entry, even what Node and libraries print, and a crash. */
export function useJsonLog(): void {
  if (isJson) return;
  isJson = true;
  // Taken before the stream is captured.
  const write = process.stderr.write.bind(process.stderr);
  log.sink = (entry) => write(`${jsonLine(entry)}\n`);
  log.bar = undefined;
  for (const stream of [process.stdout, process.stderr])
    stream.write = (chunk: string | Uint8Array, ...rest: unknown[]): boolean => {
      const message = Buffer.from(chunk).toString().trim();
      if (message) log.write({ level: "warn", event: "output", message });
      const written = rest.at(-1);
      if (typeof written === "function") process.nextTick(written);
      return true;
    };
  process.on("uncaughtException", (error) => {
    log.write({ level: "error", event: "crash", message: error?.stack ?? String(error) });
    process.exit(1);
  });
}

export function printText(message: string): void {
  clearBar();
  if (isJson) log.sink({ level: "info", event: "summary", message });
  else console.log(printable(message));
}

export function printTable(rows: readonly Row[]): void {
  const line = ([label, text]: Row): string =>
    label.padEnd(LABEL_WIDTH) + text.replaceAll("\n", "\n".padEnd(LABEL_WIDTH + 1));
  printText(rows.map(line).join("\n"));
}
