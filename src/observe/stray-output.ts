import type { LogEntry } from "../../common/log.js";

/** Turns what Node and libraries print into entries, a crash included. `log` must not use the streams' `write`. */
export function captureStrayOutput(log: (entry: LogEntry) => void): void {
  for (const stream of [process.stdout, process.stderr])
    stream.write = (chunk: string | Uint8Array, ...rest: unknown[]): boolean => {
      const message = Buffer.from(chunk).toString().trim();
      if (message) log({ level: "warn", event: "output", message });
      const written = rest.at(-1);
      if (typeof written === "function") process.nextTick(written);
      return true;
    };
  process.on("uncaughtException", (error) => {
    log({ level: "error", event: "crash", message: error?.stack ?? String(error) });
    process.exit(1);
  });
}
