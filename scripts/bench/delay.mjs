// The delay of a call at 100 turns a second. It counts from when the call was due, and includes the engine's own time.
import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { percentile, printTable } from "./support/report.mjs";
import { inRounds, ROUNDS } from "./support/rounds.mjs";
import { BIN, startEngine, startRelay, startRollcage } from "./support/servers.mjs";
import { Conversation, closeConnections, send, sourceChunks } from "./support/workload.mjs";

const [SESSIONS, TURNS, PER_SECOND] = [16, 100, 100];
const HUGE_BYTES = 5 * 2 ** 20;
const HUGE_EVERY_MS = 2000;
const chunks = sourceChunks();
const engine = await startEngine("whole");

async function sendHugeResults(side, isOver) {
  const conversation = new Conversation((await side.open()).base_url);
  await conversation.turn(chunks.join("").slice(-HUGE_BYTES));
  const { url, body } = conversation;
  return async () => {
    while (!isOver()) {
      await sleep(HUGE_EVERY_MS);
      const { status, text } = await send(url, body);
      if (status !== 200 && !text.includes("context_length_exceeded")) throw new Error(`a huge result got ${text}`);
    }
  };
}

async function exportAgainAndAgain(side, isOver) {
  // Only ended sessions are exported.
  for (let at = 0; at < 4; at++) {
    const session = await side.open();
    const conversation = new Conversation(session.base_url);
    for (const chunk of chunks.slice(-TURNS)) await conversation.turn(chunk);
    await side.finalize(session);
  }
  return async () => {
    while (!isOver())
      await promisify(execFile)(process.execPath, [BIN, "export", "--store", side.folder, "--out", "/dev/null"]);
  };
}

async function measure(startSide, prepare) {
  const side = await startSide(engine);
  const delays = [];
  const disturb = await prepare?.(side, () => delays.length === SESSIONS * TURNS);
  const sessions = await Promise.all(Array.from({ length: SESSIONS }, side.open));
  const start = performance.now();
  async function play(session, at) {
    const conversation = new Conversation(session.base_url);
    for (const [turn, chunk] of chunks.slice(at * TURNS, (at + 1) * TURNS).entries()) {
      const due = start + (1000 * (turn * SESSIONS + at)) / PER_SECOND;
      await sleep(Math.max(due - performance.now(), 0));
      await conversation.turn(chunk);
      delays.push(performance.now() - due);
    }
  }
  await Promise.all([disturb?.(), ...sessions.map(play)]);
  await side.stop();
  return { median: percentile(delays, 0.5), p99: percentile(delays, 0.99), longest: percentile(delays, 1) };
}

const cases = {
  Relay: [startRelay],
  Rollcage: [startRollcage],
  "Rollcage, with a 5 MB result every 2 s": [startRollcage, sendHugeResults],
  "Rollcage, with exports running": [startRollcage, exportAgainAndAgain],
};
const { valuesOf, medianOf } = await inRounds(Object.entries(cases), measure);
await Promise.all([engine.stop(), closeConnections()]);

printTable(`Delay at ${PER_SECOND} turns a second, median of ${ROUNDS}`, [
  ["Gateway", "Median, ms", "99th percentile", "Longest", "99th percentile in each round"],
  ...Object.keys(cases).map((name) => [
    name,
    ...["median", "p99", "longest"].map((key) => medianOf(name, key).toFixed(1)),
    valuesOf(name, "p99").map(Math.round).join(", "),
  ]),
]);
