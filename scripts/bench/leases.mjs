// One real service and two real gateways, with runners that speak the real protocol and have a function in place of
// each sandbox. Takes the number of attempts to hold under lease.
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { fired, orAborted } from "../../dist/common/async.js";
import { log } from "../../dist/common/log.js";
import { pollUntil } from "../../dist/common/retry.js";
import { Leaseholder, LeaseId } from "../../dist/runner/fleet/leaseholder.js";
import { ServiceClient } from "../../dist/runner/fleet/service-client.js";
import { Stages } from "../../dist/runner/schedule/stages.js";
import { plainContext } from "../../dist/src/app/context.js";
import { termsOf } from "../../dist/src/app/fleet.js";
import { planRunner } from "../../dist/src/app/runner.js";
import { COMMANDS } from "../../dist/src/settings/commands.js";
import { resolveConfig } from "../../dist/src/settings/resolve.js";
import { printTable } from "./support/report.mjs";
import { ADMIN, ADMIN_KEY, BIN, start, startEngine, startRollcage } from "./support/servers.mjs";
import { closeConnections, post, sourceChunks } from "./support/workload.mjs";

const ATTEMPTS = Number(process.argv[2] ?? 10_000);
const [PER_RUNNER, GROUP_SIZE, LEASE_S, HOLD_S, TURN_S] = [200, 8, 30, 10, 10];
const [WITH_ROWS, PROMPT_CHUNKS] = [64, 40];
log.level = "warn";

const engine = await startEngine("whole");
const gateways = await Promise.all([1, 2].map(() => startRollcage(engine, undefined, ["--gateway-only"])));
const service = await start(process.execPath, (folder) => [
  ...(process.env.BENCH_NODE_FLAGS?.split(" ") ?? []),
  ...[BIN, "serve", "--remote-runners", "--port", 0, "--store", folder, "-n", GROUP_SIZE, "--max-pending", ATTEMPTS],
  ...["--runner-lease", LEASE_S, ...gateways.flatMap(({ url }) => ["--gateway", url])],
]);
const ask = async (route, body) => JSON.parse(await post(service.url + route, JSON.stringify(body), ADMIN));
const metric = async (name) =>
  Number(
    (await (await fetch(`${service.url}/metrics`, { headers: ADMIN })).text()).split(`\n${name} `)[1].split("\n")[0],
  );
async function until(isDone) {
  if (!(await pollUntil(isDone, 250, 600_000))) throw new Error(`this never came true: ${isDone}`);
}

let longestGapMs = 0;
const renewedAt = new Map();
const { renew } = ServiceClient.prototype;
ServiceClient.prototype.renew = async function (renewal, signal) {
  const orders = await renew.call(this, renewal, signal);
  const now = performance.now();
  longestGapMs = Math.max(longestGapMs, now - (renewedAt.get(renewal.runner) ?? now));
  renewedAt.set(renewal.runner, now);
  return orders;
};

const agents = new Set();
const chunks = sourceChunks();
const release = new AbortController();
setMaxListeners(0, release.signal);
const released = fired(release.signal);

async function play({ task }, { gateway, sessionId, enter, onReply, cancel }) {
  await enter("agent");
  if (task.id === "rows") {
    const messages = [{ role: "user", content: sessionId + chunks.slice(0, PROMPT_CHUNKS).join("") }];
    await post(gateway.sessionUrl(sessionId, "/v1/chat/completions"), JSON.stringify({ messages }));
  }
  agents.add(onReply);
  await orAborted(released, cancel).finally(() => agents.delete(onReply));
  await enter("grading");
  const score = { outcome: "completed", reward: 1, detail: "stood in" };
  const logs = { setup: "", agent: chunks[0], grading: chunks[1] };
  return { ...score, rewardInfo: score, warnings: [], calls: {}, agentResult: null, work: null, logs, stageMs: {} };
}

const config = await resolveConfig(COMMANDS.runner, undefined, { store: service.folder });
const terms = termsOf(config, await planRunner(config, plainContext()), ADMIN_KEY);
const stop = new AbortController();
setMaxListeners(0, stop.signal);
const runners = Array.from({ length: Math.ceil(ATTEMPTS / PER_RUNNER) }, async () => {
  const stages = new Stages({ setup: 16, agent: PER_RUNNER, grading: 16 });
  const parts = { url: service.url, adminKey: ADMIN_KEY, id: new LeaseId(), terms, stages, play, reap: async () => 0 };
  const runner = new Leaseholder({
    ...parts,
    lessons: () => [],
    learn() {},
    draining: stop.signal,
    cancel: stop.signal,
  });
  await runner.work(() => undefined);
  await runner.close();
});
await until(async () => (await metric('rollcage_runners{state="working"}')) === runners.length);

async function submit(id, episodes) {
  const task = { id, prompt: chunks[2], grader: { kind: "command", command: "true" } };
  const ids = Array.from({ length: episodes / GROUP_SIZE }, (_, at) => `${id}-${at}`);
  await Promise.all(
    Array.from({ length: 8 }, async () => {
      while (ids.length > 0) await ask("/rollouts", { id: ids.pop(), task });
    }),
  );
}

/** Gives the tokens in their rows. */
async function receive(episodes) {
  let tokens = 0;
  for (let left = episodes; left > 0; ) {
    const { groups } = await ask("/rollouts/receive", { limit: 64, wait_s: 60 });
    for (const { reward, attempt = 1, trajectories } of groups.flatMap((group) => group.episodes)) {
      if (reward !== 1 || attempt !== 1) throw new Error(`an episode has the reward ${reward}, at attempt ${attempt}`);
      for (const row of trajectories) tokens += row.prompt_ids.length + row.response_ids.length;
      left--;
    }
    if (groups.length > 0) await ask("/rollouts/acknowledge", { ids: groups.map(({ id }) => id) });
  }
  return tokens;
}

const rows = [];
const cpuOfGateways = () => gateways.reduce((sum, each) => sum + each.cpuMs(), 0);
async function measure(name, attempts, work) {
  const [startedAt, cpu, gatewayCpu] = [performance.now(), service.cpuMs(), cpuOfGateways()];
  longestGapMs = 0;
  const detail = (await work()) ?? "";
  const [seconds, cpuMs] = [(performance.now() - startedAt) / 1000, service.cpuMs() - cpu];
  const each = (ms) => (attempts ? (ms / attempts).toFixed(2) : "");
  rows.push([
    ...[name + detail, seconds.toFixed(1), attempts ? Math.round(attempts / seconds) : ""],
    ...[each(cpuMs), (cpuMs / 1000 / seconds).toFixed(3), Math.round(service.memoryMb())],
    ...[each(cpuOfGateways() - gatewayCpu), (longestGapMs / 1000).toFixed(2)],
  ]);
}

await measure("Idle", 0, () => sleep(2000));
await measure("Submitting and leasing", ATTEMPTS, async () => {
  await submit("held", ATTEMPTS);
  await until(async () => agents.size === ATTEMPTS);
});
await measure(`Holding, with a reply to each every ${TURN_S} s`, 0, async () => {
  for (let second = 0; second < HOLD_S; second++) {
    for (const [at, onReply] of [...agents].entries()) if (at % TURN_S === second % TURN_S) onReply(`${second}-${at}`);
    await sleep(1000);
  }
  const leased = await metric("rollcage_leases");
  if (leased !== ATTEMPTS) throw new Error(`${leased} attempts are under lease, and not ${ATTEMPTS}`);
});
await measure("Ending all at once, and delivering, with no rows", ATTEMPTS, async () => {
  release.abort();
  await receive(ATTEMPTS);
});
await measure("Whole episodes", WITH_ROWS, async () => {
  await submit("rows", WITH_ROWS);
  return `, with a row of ${Math.round((await receive(WITH_ROWS)) / WITH_ROWS)} tokens`;
});
const lost = await metric("rollcage_runners_lost_total");
if (lost > 0) throw new Error(`${lost} runners lost their lease`);

printTable(
  `${ATTEMPTS} attempts on ${runners.length} stand-in runners, with a peak of ${Math.round(service.peakMb())} MB`,
  [
    [
      ...["Phase", "Seconds", "Attempts a second", "Service, CPU ms an attempt", "Service, cores", "Service, MB"],
      ...["Gateways, CPU ms an attempt", `Longest time between renewals, s, of ${LEASE_S}`],
    ],
    ...rows,
  ],
);
stop.abort();
await Promise.all(runners);
closeConnections();
await service.stop();
await Promise.all([engine, ...gateways].map((each) => each.stop()));
