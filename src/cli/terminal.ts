// Everything for people goes through here, to standard error.
import { Presets, SingleBar } from "cli-progress";
import type { Progress } from "../../gateway/model/hub.js";

/** Tasks and agents write much of what we print, and must not be able to drive the terminal. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, (char) => `\\x${char.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

export function say(text: string): void {
  // On a terminal the line may hold a progress bar, which redraws itself below.
  process.stderr.write(`${process.stderr.isTTY ? "\r\x1b[K" : ""}${printable(text)}\n`);
}

/** It draws only on a terminal. `{status}` is the caller's text. */
export function progressBar(format: string): SingleBar {
  return new SingleBar(
    { format, barsize: 24, linewrap: true, forceRedraw: true, gracefulExit: false },
    Presets.shades_classic,
  );
}

/** A bar for each long job, or a line for each quarter of it when there is no terminal. */
export function byteProgress(): Progress {
  let bar: SingleBar | undefined;
  let quarter = -1;
  return (label, done, total) => {
    const status = `${label}: ${Math.round(done / 1e6)} of ${Math.round(total / 1e6)} MB`;
    if (!bar) {
      bar = progressBar("{bar} {status}");
      bar.start(total, done, { status });
    }
    bar.update(done, { status });
    const reached = Math.floor((4 * done) / total);
    if (!process.stderr.isTTY && reached > quarter) say(status);
    quarter = reached;
    if (done < total) return;
    bar.stop();
    bar = undefined;
    quarter = -1;
  };
}
