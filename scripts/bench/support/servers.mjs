// Starts the processes that the benchmarks compare, and reads what the kernel has counted for them.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import Database from "better-sqlite3";
import { cpuOf } from "./cpu.mjs";
import { importHelpers } from "./test-helpers.mjs";
import { MODEL, post } from "./workload.mjs";

const { freePort } = await importHelpers("free-port");

export const ADMIN_KEY = "bench-admin-key-0123456789";
export const ADMIN = { authorization: `Bearer ${ADMIN_KEY}` };
const ENV = { PATH: process.env.PATH, ROLLCAGE_ADMIN_KEY: ADMIN_KEY };
export const BIN = "dist/src/cli/main.js";

// A signal would otherwise skip the "exit" listeners, which end the servers.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));

/** As after a checkpoint, since a log's size does not grow with the turns. */
function databaseBytes(folder) {
  let bytes = 0;
  for (const name of readdirSync(folder).filter((each) => each.endsWith(".db"))) {
    const db = new Database(join(folder, name), { readonly: true });
    bytes += db.prepare("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").pluck().get();
    db.close();
  }
  return bytes;
}

/** `argsFor` takes a folder that is the process's own. */
function launch(program, argsFor) {
  const folder = mkdtempSync(join(tmpdir(), "rollcage-bench-"));
  const child = spawn(program, argsFor(folder), { env: ENV, stdio: ["ignore", "ignore", "pipe"] });
  const kill = () => {
    child.kill("SIGKILL");
    rmSync(folder, { recursive: true, force: true });
  };
  process.once("exit", kill);
  let printed = "";
  child.stderr.on("data", (chunk) => {
    printed = (printed + chunk).slice(-2000);
  });
  const ended = once(child, "exit").then(() => printed);
  const status = (name) => Number(readFileSync(`/proc/${child.pid}/status`, "utf8").match(`${name}:\\s+(\\d+)`)[1]);
  return {
    folder,
    /** Gives the last that it printed. */
    ended,
    /** Asks `find` again and again, with the last that was printed, until it gives something. */
    async until(find) {
      while (child.exitCode === null && child.signalCode === null) {
        const found = await find(printed);
        if (found) return found;
        await sleep(20);
      }
      throw new Error(`${program} ended: ${printed}`);
    },
    cpu: () => cpuOf(child.pid),
    cpuMs: () => cpuOf(child.pid).hostMs,
    memoryMb: () => status("VmRSS") / 1024,
    peakMb: () => status("VmHWM") / 1024,
    diskMb: () => databaseBytes(folder) / 2 ** 20,
    async stop() {
      child.kill("SIGTERM");
      await ended;
      process.off("exit", kill);
      kill();
    },
  };
}

/** It is ready once it has printed its URL. */
export async function start(program, argsFor) {
  const server = launch(program, argsFor);
  return { ...server, url: await server.until((printed) => printed.match(/ on (http:\S+)\s/)?.[1]) };
}

/** Takes "whole" or "tokens". */
export const startEngine = (mode) => start(process.execPath, () => ["scripts/bench/support/engine.mjs", mode]);

/** Each side's `open` gives a session, with its `base_url`. */
export async function startRelay(engine) {
  const relay = await start(process.execPath, () => ["scripts/bench/support/relay.mjs", engine.url]);
  return { ...relay, open: async () => ({ base_url: `${relay.url}/v1` }) };
}

/** A native router, which records nothing. */
export async function startRouter(engine) {
  const [port, metricsPort] = [await freePort(), await freePort()];
  const url = `http://127.0.0.1:${port}`;
  const router = launch(".venv/bench/bin/vllm-router", () => [
    ...["--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1", "--prometheus-port", metricsPort],
    ...["--worker-urls", engine.url, "--policy", "round_robin", "--log-level", "error"],
  ]);
  await router.until(async () => (await fetch(`${url}/health`).catch(() => undefined))?.ok);
  return { ...router, open: async () => ({ base_url: `${url}/v1` }) };
}

export async function startRllm(engine) {
  const port = await freePort();
  const rllm = await start(".venv/bench/bin/rllm-model-gateway", (folder) => [
    ...["--host", "127.0.0.1", "--port", port, "--worker", `${engine.url}/v1`],
    ...["--store", "sqlite", "--db-path", join(folder, "traces.db")],
  ]);
  let sessions = 0;
  return { ...rllm, open: async () => ({ base_url: `${rllm.url}/sessions/s${sessions++}/v1` }) };
}

/** BENCH_NODE_FLAGS, such as `--cpu-prof`, go to Rollcage's Node. */
const rollcage = (command, engine, folder) => [
  ...(process.env.BENCH_NODE_FLAGS?.split(" ") ?? []),
  ...[BIN, command, "--model", MODEL, "--engine", engine.url, "--store", folder],
];

/** With a shard, that has the engine. */
export const startRun = (engine, flags, shard) =>
  launch(process.execPath, (folder) => [
    ...(shard ? [BIN, "run", "--gateway", shard.url, "--store", folder] : rollcage("run", engine, folder)),
    ...flags,
  ]);

const readStore = (command, folders) =>
  execFileSync(process.execPath, [BIN, command, ...[folders].flat().flatMap((folder) => ["--store", folder])], {
    env: ENV,
    maxBuffer: 2 ** 30,
    stdio: "pipe",
  });

/** Throws unless the store passes `audit`, and for each number in `turns` has a session that is one row of so many. */
export function checkRows(folder, turns) {
  readStore("audit", folder);
  const episodes = String(readStore("export", folder)).trim().split("\n");
  const found = episodes.map((line) =>
    JSON.parse(line)
      .trajectories.map((row) => row.num_turns)
      .join("+"),
  );
  if (String(found.toSorted()) !== String(turns.toSorted()))
    throw new Error(`the sessions' rows have ${found.join(", ")} turns, and not ${turns.join(", ")}`);
}

/** `fill` can write its store first. */
export async function startRollcage(engine, fill, flags = []) {
  const gateway = await start(process.execPath, (folder) => {
    fill?.(folder);
    return [...rollcage("serve", engine, folder), "--port", "0", ...flags];
  });
  const control = async (route, body = {}) => JSON.parse(await post(gateway.url + route, JSON.stringify(body), ADMIN));
  return {
    ...gateway,
    control,
    open: () => control("/sessions"),
    finalize: ({ session_id: id }) => control(`/sessions/${id}/finalize`),
    /** Waits for a group as a trainer does, and gives the size of its delivery. It stays to be received again. */
    async receive(id) {
      const headers = { ...ADMIN, accept: "application/vnd.msgpack" };
      const body = JSON.stringify({ ids: [id], wait_s: 60 });
      const response = await fetch(`${gateway.url}/rollouts/receive`, { method: "POST", headers, body });
      if (!response.ok) throw new Error(`a delivery failed: ${await response.text()}`);
      let bytes = 0;
      for await (const part of response.body) bytes += part.length;
      return bytes;
    },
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
    audit: () => readStore("audit", gateway.folder),
  };
}
