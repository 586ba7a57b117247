// What each fast path saves: CPU per turn without it, against a gateway with all of them.
import { printTable } from "./support/report.mjs";
import { startEngine, startWithout } from "./support/servers.mjs";
import { Conversation, closeConnections, DIALECTS, sourceChunks } from "./support/workload.mjs";

const [STRETCH, TURNS_IN_SLICE] = [100, 10];
const EVERY_DIALECT = ["nothing", "checking once", "known digests"];
/** The second gateway with nothing left out shows the noise. */
const LEFT_OUT = [
  ...EVERY_DIALECT,
  ...["request cache", "fast BPE", "known prompts", "known prompts and ids as JSON", "echo filter"],
  ...["everything", "nothing"],
];

const chunks = sourceChunks();
let used = 0;
const engine = await startEngine("whole");
process.setMaxListeners(2 * LEFT_OUT.length);
const gateways = await Promise.all(LEFT_OUT.map((name) => startWithout(engine, name)));

/** Gives each stretch's CPU per turn, for each side. The sides take the same turns in short slices, so that the machine's changing speed falls on all alike. */
async function play(sides, dialect, sessionCount, stretches) {
  const open = async (side) => new Conversation((await side.open()).base_url, dialect);
  const sessions = await Promise.all(sides.map((side) => Promise.all(Array(sessionCount).fill(side).map(open))));
  async function slice(conversation, at) {
    for (let turn = 0; turn < TURNS_IN_SLICE; turn++)
      await conversation.turn(chunks[(used + at * TURNS_IN_SLICE + turn) % chunks.length]);
  }
  const results = [];
  while (results.length < stretches) {
    const before = sides.map((side) => side.cpuMs());
    for (let turn = 0; turn < STRETCH; turn += TURNS_IN_SLICE, used += sessionCount * TURNS_IN_SLICE)
      for (const conversations of sessions) await Promise.all(conversations.map(slice));
    results.push(sides.map((side, at) => (side.cpuMs() - before[at]) / (sessionCount * STRETCH)));
  }
  return results;
}

// To warm up.
await play(gateways, DIALECTS.chat, 1, 1);
const columns = [];
for (const name of ["chat", "messages", "responses", "gemini"]) {
  const [sides, sessionCount] = name === "chat" ? [gateways, 2] : [gateways.slice(0, EVERY_DIALECT.length), 1];
  const [short, long] = await play(sides, DIALECTS[name], sessionCount, 2);
  columns.push([`${name}, short`, short], [`${name}, long`, long]);
}
await Promise.all([engine.stop(), closeConnections(), ...gateways.map((gateway) => gateway.stop())]);

const cell = (ms, at) => (at === 0 ? `${ms[0].toFixed(1)} ms` : at < ms.length ? (ms[at] / ms[0]).toFixed(2) : "");
printTable("CPU per turn, in turns 1 to 100 (short) and 101 to 200 (long), against the first row", [
  ["Left out", ...columns.map(([title]) => title)],
  ...LEFT_OUT.map((name, at) => [name, ...columns.map(([, ms]) => cell(ms, at))]),
]);
