// Starts the processes that the benchmarks compare, and reads what the kernel has counted for them.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { MODEL, post } from "./workload.mjs";

const ADMIN_KEY = "bench-admin-key-0123456789";
const ADMIN = { authorization: `Bearer ${ADMIN_KEY}` };
const ENV = { PATH: process.env.PATH, ROLLCAGE_ADMIN_KEY: ADMIN_KEY };
const MS_PER_TICK = 1000 / Number(execFileSync("getconf", ["CLK_TCK"]));
export const BIN = "dist/src/cli/main.js";

/** `argsFor` takes a folder that is the process's own. It is ready once it has printed its URL. */
async function start(program, argsFor) {
  const folder = mkdtempSync(join(tmpdir(), "rollcage-bench-"));
  const child = spawn(program, argsFor(folder), { env: ENV, stdio: ["ignore", "ignore", "pipe"] });
  const kill = () => {
    child.kill("SIGKILL");
    rmSync(folder, { recursive: true, force: true });
  };
  process.once("exit", kill);
  const exited = once(child, "exit");
  let printed = "";
  const url = await new Promise((resolve, reject) => {
    child.stderr.on("data", (chunk) => {
      printed = (printed + chunk).slice(-2000);
      const [, found] = printed.match(/ on (http:\S+)\s/) ?? [];
      if (found) resolve(found);
    });
    exited.then(() => reject(new Error(`${program} ended: ${printed}`)));
  });
  const status = (name) => Number(readFileSync(`/proc/${child.pid}/status`, "utf8").match(`${name}:\\s+(\\d+)`)[1]);
  const cpuMsIn = (folder) => {
    const fields = readFileSync(`/proc/${folder}/stat`, "utf8").split(") ")[1].split(" ");
    return (Number(fields[11]) + Number(fields[12])) * MS_PER_TICK;
  };
  return {
    url,
    folder,
    /** Of all its threads, in the kernel too. */
    cpuMs: () => cpuMsIn(child.pid),
    mainThreadMs: () => cpuMsIn(`${child.pid}/task/${child.pid}`),
    memoryMb: () => status("VmRSS") / 1024,
    peakMb: () => status("VmHWM") / 1024,
    diskMb: () => Number.parseInt(execFileSync("du", ["-sb", folder], { encoding: "utf8" }), 10) / 2 ** 20,
    async stop() {
      child.kill("SIGTERM");
      await exited;
      process.off("exit", kill);
      kill();
    },
  };
}

/** Takes "whole" or "tokens". */
export const startEngine = (mode) => start(process.execPath, () => ["scripts/bench/support/engine.mjs", mode]);

/** Each side's `open` gives a session, with its `base_url`. */
export async function startRelay(engine) {
  const relay = await start(process.execPath, () => ["scripts/bench/support/relay.mjs", engine.url]);
  return { ...relay, open: async () => ({ base_url: `${relay.url}/v1` }) };
}

export async function startRllm(engine) {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  const rllm = await start(".venv/bench/bin/rllm-model-gateway", (folder) => [
    ...["--host", "127.0.0.1", "--port", port, "--worker", `${engine.url}/v1`],
    ...["--store", "sqlite", "--db-path", join(folder, "traces.db")],
  ]);
  let sessions = 0;
  return { ...rllm, open: async () => ({ base_url: `${rllm.url}/sessions/s${sessions++}/v1` }) };
}

/** BENCH_NODE_FLAGS, such as `--cpu-prof`, go to the gateway's Node. `fill` can write its store first. */
export async function startRollcage(engine, fill) {
  const flags = process.env.BENCH_NODE_FLAGS?.split(" ") ?? [];
  const gateway = await start(process.execPath, (folder) => {
    fill?.(folder);
    return [...flags, BIN, "serve", "--port", "0", "--model", MODEL, "--engine", engine.url, "--store", folder];
  });
  const control = async (route) => JSON.parse(await post(gateway.url + route, "{}", ADMIN));
  return {
    ...gateway,
    open: () => control("/sessions"),
    finalize: ({ session_id: id }) => control(`/sessions/${id}/finalize`),
    async view(topic, query) {
      const response = await fetch(`${gateway.url}/view/api/${topic}?${new URLSearchParams(query)}`, {
        headers: ADMIN,
      });
      if (!response.ok) throw new Error(`the viewer answered ${await response.text()}`);
      return response.json();
    },
    async liveSessions() {
      const metrics = await (await fetch(`${gateway.url}/metrics`, { headers: ADMIN })).text();
      return Number(metrics.match(/^rollcage_sessions_live (\d+)/m)?.[1]);
    },
    /** Throws unless every row is what the engine was sent. */
    audit: () => execFileSync(process.execPath, [BIN, "audit", "--store", gateway.folder], { env: ENV }),
  };
}
