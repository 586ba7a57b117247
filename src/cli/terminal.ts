// Everything for people goes through here: a result to standard output, and the rest to standard error.
import { createLogUpdate } from "log-update";
import type { Progress } from "../../gateway/model/hub.js";

const BAR_WIDTH = 24;
const LABEL_WIDTH = 18;

/** Tasks and agents write much of what we print, and must not be able to drive the terminal. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, (char) => `\\x${char.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

let lastLine: ReturnType<typeof createLogUpdate> | undefined;

/** Draws a bar on the terminal's last line, until the next `say`. Where there is no terminal, it does nothing. */
export function drawBar(done: number, total: number, status: string): void {
  if (!process.stderr.isTTY) return;
  lastLine ??= createLogUpdate(process.stderr, { showCursor: true });
  lastLine(`${"█".repeat((BAR_WIDTH * done) / total).padEnd(BAR_WIDTH, "░")} ${status}`);
}

export function clearBar(): void {
  lastLine?.clear();
}

export function say(text: string): void {
  clearBar();
  process.stderr.write(`${printable(text)}\n`);
}

export function printTable(lines: readonly (readonly [string, string])[]): void {
  const row = ([label, text]: readonly [string, string]): string =>
    label.padEnd(LABEL_WIDTH) + text.replaceAll("\n", "\n".padEnd(LABEL_WIDTH + 1));
  console.log(printable(lines.map(row).join("\n")));
}

/** A bar for each long job, or a line for each quarter of it when there is no terminal. */
export function byteProgress(): Progress {
  let quarter = -1;
  return (label, done, total) => {
    const status = `${label}: ${Math.round(done / 1e6)} of ${Math.round(total / 1e6)} MB`;
    const reached = Math.floor((4 * done) / total);
    if (done === total || (!process.stderr.isTTY && reached !== quarter)) say(status);
    else drawBar(done, total, status);
    quarter = reached;
  };
}
