// Whose lack of memory ended a pod. Kubernetes says OOMKilled both for a container's own limit and for its node's, and
// on cgroup v2 nothing in the container lives to tell. So a second container reads the first one's counters as it dies.
import { z } from "zod";
import { tryParseJson } from "../../../../common/json.js";
import { REMOTE_SCRATCH } from "../../../../sidecar/link/protocol.js";
import { Counters, counterPaths, rowsOf } from "../../counters.js";

/** The runtime removes a cgroup soon after its last process has gone. */
const READ_EVERY_MS = 25;
const LAST_MOMENTS_MS = 2000;
const SIZE_FILES = ["memory.current", "memory.max", "memory/memory.usage_in_bytes"];
const FILES = [...counterPaths(), ...SIZE_FILES.map((name) => `/sys/fs/cgroup/${name}`)];

/** For the sidecar image's Node, in the pod's PID namespace. Its last words are its last reading, and one from before. */
export const MEMORY_WATCH_SCRIPT = `
const fs = require("node:fs");
const pid = fs.readdirSync("/proc").map(Number).filter(Boolean).sort((a, b) => a - b)
  .find((each) => fs.existsSync("/proc/" + each + "/root${REMOTE_SCRATCH}"));
const files = ${JSON.stringify(FILES)}.map((path) => "/proc/" + pid + "/root" + path).filter(fs.existsSync)
  .map((path) => [path.split("/").pop(), fs.openSync(path)]);
const [buffer, readings, nothing] = [Buffer.alloc(1024), [], new Int32Array(new SharedArrayBuffer(4))];
const read = ([name, fd]) => [name, buffer.toString("latin1", 0, fs.readSync(fd, buffer, 0, buffer.length, 0))];
const linesOf = (reading) => reading.flatMap(([name, text]) => text.trim().split("\\n").map((line) => name + " " + line));
try {
  while (files.length > 0) {
    if (readings.push(files.map(read)) > ${LAST_MOMENTS_MS / READ_EVERY_MS}) readings.shift();
    if (!fs.existsSync("/proc/" + pid)) break;
    Atomics.wait(nothing, 0, 0, ${READ_EVERY_MS});
  }
} catch {}
if (readings.length > 0) fs.writeFileSync("/dev/termination-log", JSON.stringify([readings[0], readings.pop()].map(linesOf)));`;

const readingsSchema = z.tuple([z.array(z.string()), z.array(z.string())]);

/** Null if no kill for memory ended the container. `isOomKilled` is its status, which any kill in its life sets. */
export function memoryVerdict(lastWords: string | undefined, isOomKilled: boolean): "memory" | "host" | null {
  const readings = readingsSchema.safeParse(tryParseJson(lastWords ?? "")).data;
  if (!readings) return isOomKilled ? "memory" : null;
  const [earlier, last] = readings;
  const counters = new Counters();
  // Twice, since a reading at the limit also explains the kills of the next one.
  counters.read(earlier);
  const [before, after] = [counters.read(earlier), counters.read(last)];
  if (after.memory > before.memory) return "memory";
  if (after.hostKills > before.hostKills) return "host";
  if (!isOomKilled || after.memory + after.hostKills > 0) return null;

  // The cgroup was gone before the kill could be read, so its size a moment earlier decides.
  const bytes = (...files: string[]): number => Number(files.flatMap((file) => rowsOf(last, file))[0]?.[0]);
  const share = bytes("memory.current", "memory.usage_in_bytes") / bytes("memory.max", "memory.limit_in_bytes");
  return share < 0.5 ? "host" : "memory";
}
