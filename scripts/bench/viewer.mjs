// The viewer of `serve` on a large store: how long its answers take, and what they cost the model calls beside them.
import { setTimeout as sleep } from "node:timers/promises";
import { RUN as run, writeStore } from "./support/made-up-store.mjs";
import { percentile, printTable } from "./support/report.mjs";
import { startEngine, startRollcage } from "./support/servers.mjs";
import { Conversation, closeConnections, MODEL, sourceChunks } from "./support/workload.mjs";

const [EPISODES, LONG_ROW, REPEATS] = [100_000, 128_000, 7];
const [CALLS, PER_SECOND, TURNS_A_SESSION, ROUNDS] = [320, 40, 10, 5];
const POLL_MS = 2000;
/** These are worked out once for each reading of the store. */
const FIRST_QUESTIONS = {
  "A run's charts": ["run", { run }],
  "Tasks, sorted by reward": ["tasks", { run, sort: "reward" }],
};
const QUESTIONS = {
  "Episodes, newest first": ["episodes", { run }],
  "Episodes, sorted by task": ["episodes", { run, sort: "task", page: 900 }],
  "Episodes, filtered": ["episodes", { run, from: 180, to: 190, has: "malformed", max: 0 }],
  "Episodes, searched": ["episodes", { run, q: "task-123" }],
  "Groups, sorted by spread": ["groups", { run, sort: "spread" }],
  "The episodes behind a point": ["episodes", { run, by: "step", from: 180, figure: "reward" }],
  "Two versions, compared": ["difference", { before: run, before_step: 1, after: run, after_step: 200 }],
  "Two whole runs, compared": ["difference", { before: run, after: run }],
  "An episode": ["episode", { id: "g7-0" }],
  [`A row of ${LONG_ROW} tokens`]: ["tokens", { id: "g0-0", row: 0 }],
};

const engine = await startEngine("whole");
const side = await startRollcage(engine, (folder) =>
  writeStore(folder, { episodes: EPISODES, longRow: LONG_ROW, model: MODEL }),
);

async function msOf(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** The time on the clock and the server's processor time, which a busy machine changes less. Both are means. */
async function costOf(work, repeats = 1) {
  const [start, cpu] = [performance.now(), side.cpuMs()];
  for (let at = 0; at < repeats; at++) await work();
  return [performance.now() - start, side.cpuMs() - cpu].map((ms) => Math.round(ms / repeats));
}

/** Sessions end all the while, so the viewer has news to take in. */
async function callDelays(disturb) {
  const [chunks, delays, start] = [sourceChunks(), [], performance.now()];
  async function play(first) {
    await sleep((1000 * first) / PER_SECOND - (performance.now() - start));
    const session = await side.open();
    const conversation = new Conversation(session.base_url);
    for (const chunk of chunks.slice(first, first + TURNS_A_SESSION)) {
      delays.push(await msOf(() => conversation.turn(chunk)));
      await sleep(100);
    }
    await side.finalize(session);
  }
  const sessions = Array.from({ length: CALLS / TURNS_A_SESSION }, (_, at) => play(at * TURNS_A_SESSION));
  await Promise.all([disturb?.(() => delays.length === CALLS), ...sessions]);
  return delays;
}

await callDelays();
const idleMb = side.memoryMb();
const rows = [["The first, which reads the store", ...(await costOf(() => side.view("runs")))]];
const readMb = side.memoryMb();
const tokens = () => side.view("tokens", { id: "g1-0", row: 0 });
rows.push(["The first tokens, which load a tokenizer", ...(await costOf(tokens))]);
const tokenizerMb = side.memoryMb() - readMb;
for (const [name, question] of Object.entries(FIRST_QUESTIONS))
  rows.push([name, ...(await costOf(() => side.view(...question)))]);
for (const [name, question] of Object.entries(QUESTIONS))
  rows.push([name, ...(await costOf(() => side.view(...question), REPEATS))]);
const search = async () => {
  while ((await side.view("episodes", { run, said: "in no transcript" })).unsearched > 0);
};
rows.push(["A phrase, sought in every transcript", ...(await costOf(search))]);
const follow = async (isOver) => {
  while (!isOver()) await Promise.all([side.view("runs"), side.view("run", { run }), sleep(POLL_MS)]);
};
// In turns, so that other work on the machine weighs on both alike.
const [undisturbed, disturbed] = [[], []];
for (let round = 0; round < ROUNDS; round++) {
  undisturbed.push(...(await callDelays()));
  disturbed.push(...(await callDelays(follow)));
}
const quantiles = (delays) => [0.5, 0.99].map((share) => percentile(delays, share).toFixed(1));
const peakMb = side.peakMb();
await Promise.all([side.stop(), engine.stop(), closeConnections()]);

printTable(`The viewer on ${EPISODES} episodes`, [["Answer", "Clock, ms", "Processor, ms"], ...rows]);
const [facts, tokenizer, peak] = [readMb - idleMb, tokenizerMb, peakMb - idleMb].map(Math.round);
console.log(`Memory added: ${facts} MB for the store, ${tokenizer} for the tokenizer, and ${peak} at the peak.`);
printTable(`Model calls at ${PER_SECOND} a second`, [
  ["Viewer", "Median, ms", "99th percentile"],
  ["Unused", ...quantiles(undisturbed)],
  ["A run's charts, followed live", ...quantiles(disturbed)],
]);
