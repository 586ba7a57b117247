// The delay of a call at 100 turns a second. It counts from when the call was due, and includes the engine's own time.
import { begin, calledDirectly, orderAll, serveInSandboxes } from "./support/agents.mjs";
import { deliveries, exportRuns, FINISHED_TURNS, finishGroup, hugeResults } from "./support/neighbours.mjs";
import { percentile, printTable } from "./support/report.mjs";
import { chosen, inRounds, ROUNDS, scaled } from "./support/rounds.mjs";
import { startEngine, startRelay, startRollcage } from "./support/servers.mjs";
import { closeConnections, nowMs, sourceChunks } from "./support/workload.mjs";

const [SESSIONS, TURNS, OPENING_TURNS, PER_SECOND] = [16, scaled(100), scaled(10), 100];
const GAP_MS = 1000 / PER_SECOND;
/** For the orders to reach every agent. */
const NOTICE_MS = 200;
const SIDES = {
  Relay: calledDirectly(startRelay),
  "Rollcage, through a sandbox": serveInSandboxes,
  "Rollcage, called directly": calledDirectly(startRollcage),
};
const NEIGHBOURS = {
  Nothing: {},
  "A 5 MB result every 2 s": { prepare: hugeResults, spareAgents: 1 },
  "One export after another": { prepare: exportRuns, needsGroup: true },
  "A delivery every second": { prepare: deliveries, needsGroup: true },
};
const chunks = sourceChunks();
const engine = await startEngine("whole");

async function measure(startSide, { prepare, spareAgents = 0, needsGroup = false }) {
  const side = await startSide(engine, SESSIONS + spareAgents);
  const agents = side.agents.slice(0, SESSIONS);
  // The relay has no store, so beside it the same work is done by a Rollcage that serves no calls.
  const rollcage = needsGroup && !side.control ? await startRollcage(engine) : side;
  if (needsGroup) await finishGroup(rollcage, chunks);
  const everyMs = SESSIONS * GAP_MS;
  const work = await prepare?.({ rollcage, spareAgent: side.agents[SESSIONS], chunks, lengthMs: TURNS * everyMs });
  await begin(agents, "chat", chunks, TURNS);

  const startMs = nowMs() + NOTICE_MS;
  let isOver = false;
  const calls = orderAll(agents, "play", (at) => ({ count: TURNS, startMs: startMs + at * GAP_MS, everyMs }));
  const [byAgent] = await Promise.all([calls.finally(() => (isOver = true)), work?.(startMs, () => isOver)]);

  if (rollcage !== side) await rollcage.stop();
  await side.finish([...agents.map(() => TURNS), ...Array(spareAgents).fill(1), ...(needsGroup ? FINISHED_TURNS : [])]);
  const [delays, later] = [byAgent.flat(), byAgent.flatMap((each) => each.slice(OPENING_TURNS))];
  return { median: percentile(delays, 0.5), p99: percentile(delays, 0.99), laterP99: percentile(later, 0.99) };
}

const nameOf = (neighbour, side) => `${neighbour} | ${side}`;
const cases = Object.entries(NEIGHBOURS).flatMap(([neighbour, needs]) =>
  Object.entries(SIDES).map(([side, startSide]) => [nameOf(neighbour, side), [startSide, needs]]),
);
const sides = chosen(Object.fromEntries(cases));
const { valuesOf, medianOf } = await inRounds(sides, measure);
await Promise.all([engine.stop(), closeConnections()]);

function row([name]) {
  const relay = nameOf(name.split(" | ")[0], "Relay");
  const withRatio = (key) => [medianOf(name, key).toFixed(1), (medianOf(name, key) / medianOf(relay, key)).toFixed(2)];
  const rounds = valuesOf(name, "p99").map(Math.round).join(", ");
  return [name, medianOf(name, "median").toFixed(1), ...withRatio("p99"), rounds, ...withRatio("laterP99")];
}

printTable(`Delay at ${PER_SECOND} turns a second, median of ${ROUNDS}`, [
  [
    ...["Beside", "Proxy", "Median, ms", "99th percentile", "Times the relay", "In each round"],
    ...[`99th, after turn ${OPENING_TURNS}`, "Times the relay"],
  ],
  ...sides.map(row),
]);
