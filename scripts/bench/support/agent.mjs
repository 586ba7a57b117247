// The agent of the benchmarks, in a sandbox or outside one. It takes orders from agents.mjs, at a socket beside this file.
import { connect } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Conversation, closeConnections, DIALECTS, nowMs, send } from "./workload.mjs";

let conversation;
const results = [];

/** Gives each call's delay, from when it was due. */
async function onSchedule({ count, startMs = nowMs(), everyMs = 0 }, call) {
  const delays = [];
  for (const [at, result] of results.splice(0, count).entries()) {
    const due = startMs + at * everyMs;
    if (due > nowMs()) await sleep(due - nowMs());
    await call(result);
    delays.push(nowMs() - due);
  }
  return delays;
}

const ORDERS = {
  begin(order) {
    conversation = new Conversation(process.env.OPENAI_BASE_URL, DIALECTS[order.dialect]);
    results.push(...order.results);
  },
  play: (order) => onSchedule(order, (result) => conversation.turn(result)),
  /** Each result takes the place of the last one, and may be too long for the model. */
  offer: (order) =>
    onSchedule(order, async (result) => {
      conversation.replaceResult(result);
      const { status, text } = await send(conversation.url, conversation.body);
      if (status !== 200 && !text.includes("context_length_exceeded")) throw new Error(`a result got ${text}`);
    }),
  requestBytes: () => conversation.body.length,
};

const socket = connect(join(import.meta.dirname, "orders"));
for await (const line of createInterface({ input: socket })) {
  const [name, order] = JSON.parse(line);
  try {
    socket.write(`${JSON.stringify({ value: await ORDERS[name](order) })}\n`);
  } catch (error) {
    socket.write(`${JSON.stringify({ error: error.message })}\n`);
  }
}
closeConnections();
