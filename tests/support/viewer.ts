import { expect } from "vitest";
import { eventually, prepareRun, startCli } from "./cli.js";
import { gate } from "./engine.js";
import { ok } from "./gateway.js";
import { bash } from "./model.js";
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
