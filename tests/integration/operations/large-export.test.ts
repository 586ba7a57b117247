import { spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { BIN } from "../../support/cli.js";
import { largeStore } from "../../support/stores.js";

describe("a store much larger than the heap", () => {
  const HEAP_MB = 48;
  // A row group is held whole. All of the rows would take 480 MB.
  const PARQUET_HEAP_MB = 80;
  const COPIES = 200;

  async function untilIdle(pid) {
    const activity = () => fs.readFileSync(`/proc/${pid}/stat`, "utf8").split(" ");
    for (let before = ""; ; await setTimeout(300)) {
      const [, , state, ...fields] = activity();
      const cpuTime = fields.slice(10, 12).join();
      if (state !== "R" && cpuTime === before) return;
      before = cpuTime;
    }
  }

  test.each([["jsonl"], ["parquet"], ["sft", "--per-turn"], ["atif"]])("%s waits for its reader", async (...format) => {
    const store = await largeStore(COPIES);
    expect(fs.statSync(join(store, "sessions.db")).size).toBeGreaterThan(2 * HEAP_MB * 1e6);
    const child = spawn(process.execPath, [
      `--max-old-space-size=${format[0] === "parquet" ? PARQUET_HEAP_MB : HEAP_MB}`,
      BIN,
      "export",
      "--store",
      store,
      "--format",
      ...format,
    ]);
    onTestFinished(() => void child.kill("SIGKILL"));
    const closed = once(child, "close");
    let stderr = "";
    child.stderr.on("data", (text) => {
      stderr += text;
    });

    // Buffers are outside the heap's limit, so it must also stop reading the store while nobody reads its output.
    await once(child.stdout, "readable");
    await untilIdle(child.pid);
    const [, bytesRead] = fs.readFileSync(`/proc/${child.pid}/io`, "utf8").match(/^rchar: (\d+)/);
    expect(Number(bytesRead)).toBeLessThan(HEAP_MB * 1e6);

    let bytes = 0;
    for await (const chunk of child.stdout) bytes += chunk.length;
    expect([(await closed)[0], stderr]).toEqual([0, expect.stringContaining(`Wrote ${COPIES} episodes`)]);
    expect(bytes).toBeGreaterThan(format[0] === "parquet" ? 1e7 : 2 * HEAP_MB * 1e6);
  });
});
