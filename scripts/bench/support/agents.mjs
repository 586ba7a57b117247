// Puts agents in front of a side: the same program for each, in Rollcage's sandboxes or as plain processes.
import { spawn } from "node:child_process";
import { on, once } from "node:events";
import { chmodSync, copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { checkRows, startRollcage, startRun } from "./servers.mjs";

const TASK = {
  id: "t",
  prompt: "Go on.",
  files: { "notes.txt": "Nothing yet.\n" },
  grader: { kind: "command", command: "true" },
};
const MOUNT = "/bench";
const MAX_TURNS = 10_000;
const START_TIMEOUT_MS = 300_000;

function agentAt(socket) {
  const answers = createInterface({ input: socket })[Symbol.asyncIterator]();
  return {
    /** Takes one of the `ORDERS` of agent.mjs. */
    async order(name, details) {
      socket.write(`${JSON.stringify([name, details])}\n`);
      const { value, error } = JSON.parse((await answers.next()).value ?? '{"error": "it has ended"}');
      if (error !== undefined) throw new Error(`an agent failed: ${error}`);
      return value;
    },
    end: () => socket.end(),
  };
}

/** A folder with the agent's program, and the socket at which each agent reports. */
async function openPost() {
  const folder = mkdtempSync(join(tmpdir(), "rollcage-bench-"));
  process.once("exit", () => rmSync(folder, { recursive: true, force: true })).setMaxListeners(0);
  for (const name of ["agent.mjs", "workload.mjs"]) copyFileSync(join(import.meta.dirname, name), join(folder, name));
  const server = createServer().listen(join(folder, "orders"));
  const arrivals = on(server, "connection", { signal: AbortSignal.timeout(START_TIMEOUT_MS) });
  await once(server, "listening");
  // Root's sandboxes run as another user.
  chmodSync(folder, 0o755);
  chmodSync(join(folder, "orders"), 0o777);
  return {
    folder,
    async gather(count, side) {
      const agents = [];
      const failure = side.ended.then((printed) => Promise.reject(new Error(`a side has ended: ${printed}`)));
      while (agents.length < count) agents.push(agentAt((await Promise.race([arrivals.next(), failure])).value[0]));
      await arrivals.return();
      server.close();
      return agents;
    },
  };
}

/**
 * This and the two below start a side with `count` agents. Its `finish(turns)` ends them, and stops it. For Rollcage
 * that throws unless as many sessions as `turns` lists are each one row of so many turns, and the store passes `audit`.
 */
export const calledDirectly = (startSide) => async (engine, count) => {
  const [post, side] = [await openPost(), await startSide(engine)];
  const sessions = await Promise.all(Array.from({ length: count }, side.open));
  for (const { base_url: url } of sessions)
    spawn(process.execPath, [join(post.folder, "agent.mjs")], { env: { OPENAI_BASE_URL: url }, stdio: "inherit" });
  const agents = await post.gather(count, side);
  async function finish(turns) {
    for (const agent of agents) agent.end();
    if (side.finalize) {
      for (const session of sessions) await side.finalize(session);
      checkRows(side.folder, turns);
    }
    await side.stop();
  }
  return { ...side, agents, finish };
};

const sandboxFlags = (post, count) => [
  ...["--agent-command", `exec /rollcage/bin/node ${MOUNT}/agent.mjs`, "--mount", `${post.folder}:${MOUNT}`],
  ...["--concurrency", count, "--max-turns", MAX_TURNS, "--retries", 0],
];

/** `rollcage run`. */
export async function runInSandboxes(engine, count, shard) {
  const post = await openPost();
  const tasks = join(mkdtempSync(join(post.folder, "tasks-")), "tasks.jsonl");
  writeFileSync(tasks, JSON.stringify(TASK));
  const side = startRun(engine, [...sandboxFlags(post, count), "--tasks", tasks, "-n", count], shard);
  const agents = await post.gather(count, side);
  async function finish(turns) {
    for (const agent of agents) agent.end();
    await side.ended;
    checkRows(shard ? [side.folder, shard.folder] : side.folder, turns);
    await shard?.stop();
    await side.stop();
  }
  return { ...side, agents, finish };
}

/** The same, with the gateway in a process of its own, as on many machines. */
export async function runWithShard(engine, count) {
  const shard = await startRollcage(engine, undefined, ["--gateway-only"]);
  const side = await runInSandboxes(engine, count, shard);
  function cpu() {
    const [runner, gateway] = [side.cpu(), shard.cpu()];
    const sums = Object.entries(runner).map(([part, ms]) => [part, ms + gateway[part]]);
    return { shardMs: gateway.hostMs, ...Object.fromEntries(sums) };
  }
  return { ...side, cpu, diskMb: shard.diskMb };
}

/** `rollcage serve`, which can deliver to a trainer meanwhile. */
export async function serveInSandboxes(engine, count) {
  const post = await openPost();
  const side = await startRollcage(engine, undefined, sandboxFlags(post, count));
  await side.control("/rollouts", { id: "agents", task: TASK, n: count });
  const agents = await post.gather(count, side);
  async function finish(turns) {
    for (const agent of agents) agent.end();
    await side.receive("agents");
    checkRows(side.folder, turns);
    await side.stop();
  }
  return { ...side, agents, finish };
}

export const orderAll = (agents, name, detailsOf) =>
  Promise.all(agents.map((agent, at) => agent.order(name, detailsOf(at))));

/** Gives each agent results of its own, for so many turns. */
export function begin(agents, dialect, chunks, turns) {
  if (chunks.length < agents.length * turns) throw new Error("this Python's library has too little source code");
  return orderAll(agents, "begin", (at) => ({ dialect, results: chunks.slice(at * turns, (at + 1) * turns) }));
}

/** Has each agent take `count` turns at once, and gives the CPU that the side spent on one. */
export async function cpuPerTurn(side, count) {
  const before = side.cpu();
  await orderAll(side.agents, "play", () => ({ count }));
  const spent = Object.entries(side.cpu()).map(([part, ms]) => [
    part,
    (ms - before[part]) / count / side.agents.length,
  ]);
  return Object.fromEntries(spent);
}
