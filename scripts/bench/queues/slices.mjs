// Loaded into a server. At each message it tells how long its main thread has worked at a stretch since the last one.
import { isMainThread } from "node:worker_threads";
import { threadCpuMs } from "./support.mjs";

if (isMainThread) {
  let [slices, wall, cpu] = [[], performance.now(), threadCpuMs()];
  setInterval(() => {
    const [wallNow, cpuNow] = [performance.now(), threadCpuMs()];
    // The kernel's count lags while the thread runs, and the clock runs on while it does not.
    slices.push(Math.min(wallNow - wall, cpuNow - cpu));
    [wall, cpu] = [wallNow, cpuNow];
  }, 1).unref();
  process.on("message", () => process.send(slices.splice(0)));
}
