// CPU for each turn on the path that users run, from an agent in a sandbox to the store, beside other proxies.
import { begin, calledDirectly, cpuPerTurn, runInSandboxes, runWithShard } from "./support/agents.mjs";
import { printTable } from "./support/report.mjs";
import { chosen, inRounds, ROUNDS, scaled } from "./support/rounds.mjs";
import { startEngine, startRelay, startRllm, startRouter } from "./support/servers.mjs";
import { closeConnections, post, sourceChunks } from "./support/workload.mjs";

const [SESSIONS, HALF, PACED_TURNS, TOKEN_GAP_MS] = [8, scaled(50), scaled(5), 10];
const SIDES = {
  Relay: calledDirectly(startRelay),
  "vllm-router": calledDirectly(startRouter),
  "rllm-model-gateway": calledDirectly(startRllm),
  Rollcage: runInSandboxes,
  "Rollcage with a shard": runWithShard,
};
const chunks = sourceChunks();
const engines = { streamed: await startEngine("tokens"), whole: await startEngine("whole") };

/** In the middle of the episodes, so that the requests have their mean size. */
async function paced(side) {
  await post(`${engines.streamed.url}/pace/${TOKEN_GAP_MS}`);
  const cpu = await cpuPerTurn(side, PACED_TURNS);
  await post(`${engines.streamed.url}/pace/0`);
  return cpu;
}

async function measure(startSide, replies) {
  const isStreamed = replies === "streamed";
  const turns = 2 * HALF + (isStreamed ? PACED_TURNS : 0);
  const side = await startSide(engines[replies], SESSIONS);
  await begin(side.agents, isStreamed ? "streamedChat" : "chat", chunks, turns);
  const first = await cpuPerTurn(side, HALF);
  const middle = isStreamed ? await paced(side) : {};
  const second = await cpuPerTurn(side, HALF);
  const figures = { diskMb: side.diskMb() };
  for (const part of Object.keys(first)) {
    figures[part] = (first[part] + second[part]) / 2;
    figures[`paced ${part}`] = middle[part];
  }
  await side.finish(Array(SESSIONS).fill(turns));
  return figures;
}

const cases = Object.entries(SIDES).flatMap(([name, startSide]) =>
  Object.keys(engines).map((replies) => [`${name}, ${replies}`, [startSide, replies]]),
);
const sides = chosen(Object.fromEntries(cases));
// One round of it takes longer than one of all the others together.
const isSlow = (name) => name.startsWith("rllm");
const quick = await inRounds(
  sides.filter(([name]) => !isSlow(name)),
  measure,
);
const slow = await inRounds(
  sides.filter(([name]) => isSlow(name)),
  measure,
  1,
);
await Promise.all([...Object.values(engines).map((engine) => engine.stop()), closeConnections()]);

function rowsOf(label, replies, prefix) {
  const relayMs = quick.medianOf(`Relay, ${replies}`, `${prefix}hostMs`);
  return sides
    .filter(([, side]) => side[1] === replies)
    .map(([name]) => {
      const { medianOf, valuesOf } = isSlow(name) ? slow : quick;
      const [host, all, shard] = ["hostMs", "allMs", "shardMs"].map((part) => medianOf(name, prefix + part));
      const rounds = valuesOf(name, `${prefix}hostMs`).map((ms) => ms.toFixed(1));
      const withSidecars = all > host ? [all.toFixed(2), (all / relayMs).toFixed(2)] : ["", ""];
      return [
        ...[label, name.split(",")[0], host.toFixed(2), (host / relayMs).toFixed(2), ...withSidecars],
        ...[shard ? shard.toFixed(2) : "", rounds.join(", "), prefix ? "" : medianOf(name, "diskMb").toFixed(0)],
      ];
    });
}

printTable(`CPU for a turn: ${SESSIONS} episodes of ${2 * HALF} turns, median of ${ROUNDS}`, [
  [
    ...["Replies", "Proxy", "Host, ms", "Times the relay", "With sidecars, ms", "Times the relay"],
    ...["The shard's part, ms", "Host in each round", "Disk, MB"],
  ],
  ...rowsOf("Streamed", "streamed", ""),
  ...rowsOf(`Streamed, ${TOKEN_GAP_MS} ms apart`, "streamed", "paced "),
  ...rowsOf("Whole", "whole", ""),
]);
