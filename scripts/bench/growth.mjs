// One session of 1,000 turns: how each cost grows with the request.
import { begin, calledDirectly, cpuPerTurn, runInSandboxes } from "./support/agents.mjs";
import { printTable } from "./support/report.mjs";
import { chosen, inRounds, ROUNDS, scaled } from "./support/rounds.mjs";
import { startEngine, startRelay, startRollcage } from "./support/servers.mjs";
import { sourceChunks } from "./support/workload.mjs";

/** Each stretch ends after so many turns. The last is short, to stand for turn 1,000. */
const ENDS = [200, 400, 600, 800, 900, 1000].map(scaled);
const TURNS = ENDS.at(-1);
const IS_STREAMED = process.env.BENCH_STREAM !== "0";
const chunks = sourceChunks();
const engine = await startEngine(IS_STREAMED ? "tokens" : "whole");

async function measure(startSide) {
  const side = await startSide(engine, 1);
  const requestKb = async () => (await side.agents[0].order("requestBytes")) / 1024;
  await begin(side.agents, IS_STREAMED ? "streamedChat" : "chat", chunks, TURNS);
  const figures = {};
  for (const [at, end] of ENDS.entries()) {
    const cpu = await cpuPerTurn(side, end - (ENDS[at - 1] ?? 0));
    const stretch = { ...cpu, requestKb: await requestKb(), diskMb: side.diskMb(), memoryMb: side.memoryMb() };
    for (const [key, value] of Object.entries(stretch)) figures[`${key} ${end}`] = value;
  }
  await side.finish([TURNS]);
  return figures;
}

const [RELAY, SANDBOX, DIRECT] = ["Relay", "Rollcage, through a sandbox", "Rollcage, called directly"];
const sides = chosen({
  [RELAY]: [calledDirectly(startRelay)],
  [SANDBOX]: [runInSandboxes],
  [DIRECT]: [calledDirectly(startRollcage)],
});
const { medianOf } = await inRounds(sides, measure);
await engine.stop();

function row(end, at) {
  const figure = (name, key) => medianOf(name, `${key} ${end}`);
  const relayMs = figure(RELAY, "hostMs");
  const againstRelay = (ms) => `${ms.toFixed(1)} (${(ms / relayMs).toFixed(2)})`;
  return [
    ...[`${(ENDS[at - 1] ?? 0) + 1} to ${end}`, figure(sides[0][0], "requestKb").toFixed(0), relayMs.toFixed(1)],
    ...[figure(SANDBOX, "hostMs"), figure(SANDBOX, "allMs"), figure(DIRECT, "hostMs")].map(againstRelay),
    ...[figure(SANDBOX, "diskMb").toFixed(1), figure(SANDBOX, "memoryMb").toFixed(0)],
  ];
}

const replies = IS_STREAMED ? "streamed" : "whole";
printTable(`CPU for a turn of one session, in ms (and times the relay's): ${replies} replies, median of ${ROUNDS}`, [
  [
    ...["Turns", "Last request, kB", "Relay", "Host, through a sandbox", "With the sidecar", "Called directly"],
    ...["Disk, MB", "Memory, MB"],
  ],
  ...ENDS.map(row),
]);
