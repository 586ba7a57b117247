// CPU for each turn of the gateway called directly, new and warm, beside a relay that records nothing.
import { printTable } from "./support/report.mjs";
import { chosen, inRounds, ROUNDS, scaled } from "./support/rounds.mjs";
import { startEngine, startRelay, startRollcage } from "./support/servers.mjs";
import { Conversation, closeConnections, DIALECTS, sourceChunks } from "./support/workload.mjs";

const [SESSIONS, TURNS] = [16, scaled(100)];
const chunks = sourceChunks();
const ALL_TURNS = SESSIONS * TURNS;
if (chunks.length < 2 * ALL_TURNS) throw new Error("this Python's library has too little source code");

async function play(side, dialect, sources) {
  const sessions = await Promise.all(Array.from({ length: SESSIONS }, side.open));
  const before = side.cpu();
  await Promise.all(
    sessions.map(async (session, at) => {
      const conversation = new Conversation(session.base_url, dialect);
      for (const chunk of sources.slice(at * TURNS, (at + 1) * TURNS)) await conversation.turn(chunk);
    }),
  );
  const after = side.cpu();
  const [cpuMs, mainMs] = ["hostMs", "mainMs"].map((key) => (after[key] - before[key]) / ALL_TURNS);
  return { sessions, cpuMs, mainMs, diskMb: side.diskMb() };
}

/** In a new process with no warming up, and then again there with other source code. */
async function measure(startSide, dialect) {
  const side = await startSide(engine);
  const [cold, warm] = [await play(side, dialect, chunks), await play(side, dialect, chunks.slice(ALL_TURNS))];
  for (const session of side.finalize ? [...cold.sessions, ...warm.sessions] : []) {
    const { trajectories } = await side.finalize(session);
    if (trajectories.length !== 1 || trajectories[0].num_turns !== TURNS)
      throw new Error("a session is not one whole row");
  }
  side.audit?.();
  await side.stop();
  return { ...cold, warmMs: warm.cpuMs };
}

const engine = await startEngine("whole");
const sides = chosen({
  Relay: [startRelay, DIALECTS.chat],
  "Rollcage, Chat Completions": [startRollcage, DIALECTS.chat],
  "Rollcage, Messages": [startRollcage, DIALECTS.messages],
});

const { valuesOf, medianOf } = await inRounds(sides, measure);
await Promise.all([engine.stop(), closeConnections()]);

const [cpu, main, warm, disk] = ["cpuMs", "mainMs", "warmMs", "diskMb"].map((key) => (name) => medianOf(name, key));
printTable(`Called directly: ${SESSIONS} sessions of ${TURNS} turns, median of ${ROUNDS}`, [
  [
    "Gateway",
    "CPU per turn, ms",
    "Each round",
    "On the main thread",
    "Times the relay",
    "Warm, ms",
    "Times the relay",
    "Disk, MB",
  ],
  ...sides.map(([name]) => [
    name,
    cpu(name).toFixed(2),
    valuesOf(name, "cpuMs")
      .map((ms) => ms.toFixed(2))
      .join(", "),
    ...[main(name), cpu(name) / cpu("Relay"), warm(name), warm(name) / warm("Relay")].map((value) => value.toFixed(2)),
    disk(name).toFixed(1),
  ]),
]);
