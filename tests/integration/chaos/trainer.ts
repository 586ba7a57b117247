// A trainer that repeats each call until it succeeds, as the Python client does.
import { setTimeout as sleep } from "node:timers/promises";
import { admin, post } from "../../support/gateway.js";
import { task } from "../../support/runner.js";
import { replyLength } from "./witnesses.js";

export const N = 4;

/** Gives undefined for a failure that is worth another try. */
async function tryOnce(url, body) {
  const reply = await post(url, body, admin)
    .then(async (response) => ({ status: response.status, text: await response.text() }))
    .catch(() => undefined);
  if (reply && reply.status !== 200 && reply.status < 500) throw new Error(`${url}: ${reply.text}`);
  return reply?.status === 200 ? JSON.parse(reply.text) : undefined;
}

/** Any agent that gets all its replies earns 1, so a 0 can only come from a fault. Half have a budget of just those. */
function groupFor(id, random) {
  const [stream, tries, readsLastReply] = [random() < 0.5, random() < 0.15 ? 1 : 20, random() < 0.5];
  const turns = 10 + Math.floor(5 * random());
  const tokens = Array.from({ length: turns }, (_, at) => replyLength(at + 1)).reduce((a, b) => a + b);
  const limits = [{ turns }, { tokens }][Math.floor(4 * random())];
  const grader = readsLastReply
    ? { kind: "answer", expected: turns, match: "numeric" }
    : { kind: "command", command: `test $(wc -l < notes) = ${turns}` };
  const prompt = JSON.stringify({ stream, tries, turns, hasBudget: Boolean(limits) });
  const own = task({ id, prompt, grader });
  return { id, n: N, task: own, limits, metadata: { tokens } };
}

export class Trainer {
  submitted = [];
  delivered = [];
  updates = 0;

  constructor(url, gateways, deadline) {
    Object.assign(this, { url, gateways, deadline });
  }

  async call(route, body, url = this.url) {
    for (;;) {
      const reply = await tryOnce(url + route, body);
      if (reply) return reply;
      await sleep(100, null, { signal: this.deadline });
    }
  }

  async play(id, fate, random) {
    const [group, delayMs] = [groupFor(id, random), 3000 * random()];
    if (fate === "broken") group.task = { ...group.task, setup: "exit 1" };
    await this.call("/rollouts", group);
    this.submitted.push(id);
    if (fate === "cancelled") return sleep(delayMs).then(() => this.call("/rollouts/cancel", { ids: [id] }));
    let groups = [];
    while (groups.length === 0) {
      this.deadline.throwIfAborted();
      ({ groups } = await this.call("/rollouts/receive", { ids: [id], wait_s: 5 }));
    }
    this.delivered.push(...groups);
    await this.call("/rollouts/acknowledge", { ids: [id] });
  }

  /** A shard that misses the pause is left behind, with the new weights under its old version. */
  async update(engine) {
    const replies = await Promise.all(this.gateways.map((url) => tryOnce(`${url}/weights/pause`, {})));
    const paused = this.gateways.filter((_, at) => replies[at]);
    if (paused.length === 0) return sleep(200, null, { signal: this.deadline }).then(() => this.update(engine));
    if (paused.length < this.gateways.length) await this.call("/rollouts/leave_behind", {});
    const version = ++engine.version;
    await sleep(100);
    await Promise.all(paused.map((url) => this.call("/weights/resume", { version }, url)));
    this.updates++;
  }
}
