import { expect } from "vitest";
import { eventually, prepareRun, startCli } from "./cli.js";
import { gate } from "./engine.js";
import { ok } from "./gateway.js";
import { bash } from "./model.js";
import { startService } from "./rollouts.js";
import { task } from "./runner.js";
import { storeFlags } from "./stores.js";

/** A client for the viewer of the server at `url`. */
export function viewerAt(url, headers = {}) {
  const request = (topic, query = {}) => fetch(`${url}/view/api/${topic}?${new URLSearchParams(query)}`, { headers });
  return { url, request, ask: (topic, query) => ok(request(topic, query)) };
}

export async function startView(stores, flags = [], options = {}) {
  const server = startCli(["view", "--port", "0", ...storeFlags(...stores), ...flags], options);
  const [, port, key] = await eventually(
    () => server.printed.stderr.match(/is at http:\S+:(\d+)\/view\/#key=(\S+)\n/) ?? expect.fail(server.printed.stderr),
  );
  const url = `http://127.0.0.1:${port}`;
  return { ...server, ...viewerAt(url, { authorization: `Bearer ${key}` }), key, link: `${url}/view/#key=${key}` };
}

/** It solves the task in one turn, and its second reply waits for `hold`. */
export function heldPolicy() {
  const hold = gate();
  let waiting = 0;
  function policy(prompt) {
    if (!prompt.includes("touch done")) return bash("touch done");
    waiting++;
    return { text: "All done.", hold };
  }
  return { policy, hold, isReached: (times) => eventually(() => expect(waiting).toBe(times)) };
}

/** `rollcage run`, with its one episode under way. */
export async function startHeldRun() {
  const { policy, hold, isReached } = heldPolicy();
  const { args, store } = await prepareRun([task()], policy);
  const running = startCli(args);
  await isReached(1);
  return { ...running, store, hold };
}

const [SOLVE, IDLE, MALFORMED] = [bash("touch done"), bash("true"), "<tool_call>\n{oops\n</tool_call>"];
const TASKS = {
  "task-2": { metadata: { level: "easy" } },
  "task-10": { metadata: { level: "hard" } },
  "task-9": { metadata: { level: "hard" } },
  broken: { setup: "echo no such package >&2; exit 3" },
};

/**
 * `serve` through version 1, version 2 and a rollback to 1, whose mean rewards are 1/2, 2/3 and 1/4. Version 2 also has a
 * malformed call, an episode whose setup fails twice, and an evaluation.
 */
export async function trainWithRollback() {
  let scripts = [];
  const isFirstCall = (prompt) => prompt.split("<|im_start|>assistant").length === 2;
  const policy = (prompt) => (isFirstCall(prompt) ? scripts.pop() : "Done.");
  const service = await startService(["--retries", "1"], policy);
  let groups = 0;
  async function play(id, firstReplies, more) {
    scripts = [...firstReplies];
    const group = `g${++groups}`;
    await service.submit(group, { task_id: null, task: task({ id, ...TASKS[id] }), n: scripts.length, ...more });
    const { run_id: run } = await service.wait(group);
    await service.acknowledge(group);
    return run;
  }
  async function update(version) {
    await service.pause();
    await service.resume(version);
  }

  await update(1);
  const run = await play("task-2", [SOLVE, SOLVE]);
  await play("task-10", [IDLE, IDLE]);
  await play("task-9", [SOLVE, IDLE]);
  await update(2);
  await play("task-2", [SOLVE, SOLVE]);
  await play("task-10", [SOLVE, SOLVE]);
  await play("task-9", [IDLE, MALFORMED]);
  await play("broken", [IDLE]);
  const evaluation = await play("task-2", [SOLVE], { purpose: "eval" });
  await update(1);
  await play("task-10", [IDLE, IDLE]);
  await play("task-9", [SOLVE, IDLE]);
  return { ...service, run, evaluation };
}
