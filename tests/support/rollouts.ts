import { prepareRun, startServe } from "./cli.js";
import { admin, ok, post, weightsOf } from "./gateway.js";
import { bash } from "./model.js";
import { replies, task } from "./runner.js";

export function rolloutClient(url) {
  const send = (route, body, signal) => post(`${url}/rollouts${route}`, body, admin, signal);
  const receive = (query) => ok(send("/receive", { wait_s: 60, ...query }));
  return {
    ...weightsOf(url),
    send,
    receive,
    submit: (id, more) => ok(send("", { id, task_id: "t", ...more })),
    wait: async (id) => (await receive({ ids: [id] })).groups[0],
    acknowledge: (...ids) => ok(send("/acknowledge", { ids })),
    cancel: (...ids) => ok(send("/cancel", { ids })),
    counts: async () => (await ok(fetch(`${url}/rollouts`, { headers: admin }))).groups,
  };
}

/** `rollcage serve` with one task, which the scripted engine solves in two turns. */
export async function startService(flags = [], policy = replies(bash("touch done"))) {
  const run = await prepareRun([task()], policy);
  async function start(more = []) {
    const server = await startServe(["--tasks", run.tasksPath, ...run.modelFlags, ...flags, ...more]);
    const stop = (signal) => server.child.kill(signal) && server.ended;
    return { ...run, ...server, ...rolloutClient(server.url), start, stop };
  }
  return start();
}

export const refusal = async (pending) => {
  const response = await pending;
  const { code, message } = (await response.json()).error;
  return `${response.status} ${code}: ${message}`;
};
