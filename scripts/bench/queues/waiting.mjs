// The memory of a service in which many episodes wait, and of the one that starts on its store.
import { setTimeout as sleep } from "node:timers/promises";
import { fired } from "../../../dist/common/async.js";
import { importHelpers } from "../support/test-helpers.mjs";
import { inBatches, report, scratchFolder, threadCpuMs } from "./support.mjs";

const { scriptedService } = await importHelpers("scripted-service");
const n = 16;
const groups = Math.ceil(Number(process.argv[2]) / n);
const store = scratchFolder();
const forever = (_task, _job, cancel) => fired(cancel).then(() => null);
const start = () => scriptedService(store, ["t"], forever, { n, maxPending: groups });

async function heapMb() {
  await sleep(300);
  globalThis.gc();
  return process.memoryUsage().heapUsed / 2 ** 20;
}

async function fill() {
  const served = start();
  const before = threadCpuMs();
  await inBatches(groups, (at) => served.submit({ id: `g${at}`, task_id: "t" }));
  const figures = {
    "CPU for a submission, until N episodes wait in `serve`, ms": (threadCpuMs() - before) / groups,
    "Its heap then, MB": await heapMb(),
  };
  await served.close();
  return figures;
}

const figures = await fill();
await heapMb();
const before = threadCpuMs();
const restarted = start();
const startMs = threadCpuMs() - before;
const heap = await heapMb();
await restarted.close();
report({ ...figures, "CPU for a restart, ms": startMs, "Its heap after that, MB": heap });
