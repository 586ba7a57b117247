// One session of 1,000 turns: how each cost grows with the request.
import { printTable } from "./support/report.mjs";
import { startEngine, startRelay, startRollcage } from "./support/servers.mjs";
import { Conversation, closeConnections, sourceChunks } from "./support/workload.mjs";

const [TURNS, STRETCH] = [1000, 200];
const chunks = sourceChunks();
const engine = await startEngine("whole");

async function measure(startSide) {
  const side = await startSide(engine);
  const conversation = new Conversation((await side.open()).base_url);
  const stretches = [];
  for (let from = 0; from < TURNS; from += STRETCH) {
    const [cpu, size] = [side.cpuMs(), conversation.body.length];
    for (const chunk of chunks.slice(from, from + STRETCH)) await conversation.turn(chunk);
    const requestKb = (size + conversation.body.length) / 2048;
    stretches.push({
      from,
      requestKb,
      cpuMs: (side.cpuMs() - cpu) / STRETCH,
      diskMb: side.diskMb(),
      memoryMb: side.memoryMb(),
    });
  }
  await side.stop();
  return stretches;
}

const [relay, ours] = [await measure(startRelay), await measure(startRollcage)];
await Promise.all([engine.stop(), closeConnections()]);

printTable(`One session of ${TURNS} turns`, [
  ["Turns", "Request, kB", "CPU per turn, ms", "The relay's", "Disk, MB", "Memory, MB"],
  ...ours.map(({ from, requestKb, cpuMs, diskMb, memoryMb }, at) => [
    `${from + 1} to ${from + STRETCH}`,
    ...[requestKb.toFixed(0), cpuMs.toFixed(1), relay[at].cpuMs.toFixed(1), diskMb.toFixed(1), memoryMb.toFixed(0)],
  ]),
]);
