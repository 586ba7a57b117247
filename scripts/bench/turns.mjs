// CPU and disk for each turn, beside a relay that records nothing and rLLM's gateway.
import { printTable } from "./support/report.mjs";
import { inRounds, ROUNDS } from "./support/rounds.mjs";
import { startEngine, startRelay, startRllm, startRollcage } from "./support/servers.mjs";
import { Conversation, closeConnections, DIALECTS, sourceChunks } from "./support/workload.mjs";

const [SESSIONS, TURNS] = [16, 100];
const chunks = sourceChunks();
const ALL_TURNS = SESSIONS * TURNS;
if (chunks.length < 2 * ALL_TURNS) throw new Error("this Python's library has too little source code");

async function play(side, dialect, sources) {
  const sessions = await Promise.all(Array.from({ length: SESSIONS }, side.open));
  const before = [side.cpuMs(), side.mainThreadMs()];
  await Promise.all(
    sessions.map(async (session, at) => {
      const conversation = new Conversation(session.base_url, dialect);
      for (const chunk of sources.slice(at * TURNS, (at + 1) * TURNS)) await conversation.turn(chunk);
    }),
  );
  const [cpuMs, mainMs] = [side.cpuMs(), side.mainThreadMs()].map((ms, at) => (ms - before[at]) / ALL_TURNS);
  return { sessions, cpuMs, mainMs, diskMb: side.diskMb() };
}

/** In a new process with no warming up, and then again there with other source code. */
async function measure(startSide, engine, dialect) {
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

const [whole, tokens] = await Promise.all(["whole", "tokens"].map(startEngine));
const only = new RegExp(process.env.BENCH_SIDES ?? "");
const sides = Object.entries({
  Relay: [startRelay, whole, DIALECTS.chat],
  "rllm-model-gateway": [startRllm, whole, DIALECTS.chat],
  Rollcage: [startRollcage, whole, DIALECTS.chat],
  "Rollcage, Messages": [startRollcage, whole, DIALECTS.messages],
  "Rollcage, tokens from the engine": [startRollcage, tokens, DIALECTS.chat],
  "Rollcage, tokens on both sides": [startRollcage, tokens, DIALECTS.streamedChat],
}).filter(([name]) => only.test(name));

const { valuesOf, medianOf } = await inRounds(sides, measure);
await Promise.all([whole.stop(), tokens.stop(), closeConnections()]);

const [cpu, main, warm, disk] = ["cpuMs", "mainMs", "warmMs", "diskMb"].map((key) => (name) => medianOf(name, key));
printTable(`${SESSIONS} sessions of ${TURNS} turns, median of ${ROUNDS}`, [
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
