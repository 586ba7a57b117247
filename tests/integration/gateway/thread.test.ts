import { writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { Thread } from "../../../common/thread.js";
import { eventually } from "../../support/cli.js";
import { logged } from "../../support/log.js";
import { scratch } from "../../support/scratch.js";

function threadOf(source, data) {
  const script = join(scratch(), "worker.mjs");
  writeFileSync(script, source);
  const thread = new Thread("the test", relative(".", script), data);
  onTestFinished(() => thread.close());
  return thread;
}

test("an agent never waits long for a thread that gets no turn, nor at all until that has caught up", async () => {
  const held = new Int32Array(new SharedArrayBuffer(4));
  const source = `import { workerData } from "node:worker_threads";
    import { serveThread } from "${pathToFileURL("dist/common/thread.js")}";
    serveThread((value) => Atomics.wait(workerData, 0, 0) && { value }, () => {});`;
  const thread = threadOf(source, held);
  expect([await thread.askBriefly(1, [], 50), await thread.askBriefly(2, [], 1e6)]).toEqual([undefined, undefined]);
  Atomics.store(held, 0, 1);
  Atomics.notify(held, 0);
  await eventually(async () => expect(await thread.askBriefly(3)).toEqual({ value: 3 }));
});

test("a thread that dies raises an alarm, and leaves the work to its caller", async () => {
  const alarms = logged("warn");
  expect(await threadOf('throw new Error("no model");').askBriefly(1)).toBeUndefined();
  expect(alarms).toEqual(["the test's thread failed: no model"]);
});
