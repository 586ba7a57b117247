// The seed fixes the tasks and the order of the faults. Where each lands is up to the machine's timing.
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import Database from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { exported } from "../../support/cli.js";
import { writeModel } from "../../support/model.js";
import { openSandbox } from "../../support/runner.js";
import { storeFlags } from "../../support/stores.js";
import * as check from "./checks.js";
import { seeded } from "./random.js";
import { readStores } from "./stored.js";
import { Supervised } from "./supervised.js";
import { N, Trainer } from "./trainer.js";
import { thrownAway } from "./waste.js";
import { startEngine, startReceipts } from "./witnesses.js";

const SEED = process.env.CHAOS_SEED ?? "1";
const EPISODES = Number(process.env.CHAOS_EPISODES ?? 400);
const REPLAYS = !process.env.CHAOS_NO_REPLAY;
// Each of the two layouts gets half.
const [GROUPS, KILLS] = [Math.ceil(EPISODES / 2 / N), Math.ceil(EPISODES / 2 / 20)];
const GROUPS_AT_ONCE = 4;
const UPDATE_EVERY_MS = 3000;
const DEADLINE_MS = 1_500_000;

const LAYOUTS = {
  "one process": (start, model, work) => {
    const server = start("server", 8400, [...model, ...work]);
    return { runner: server, gateways: [server] };
  },
  "a runner and two shards": (start, model, work) => {
    const gateways = [1, 2].map((at) => start(`shard-${at}`, 8410 + at, ["--gateway-only", ...model]));
    const urls = gateways.flatMap(({ url }) => ["--gateway", url]);
    return { runner: start("runner", 8410, [...work, ...urls]), gateways };
  },
};

/** Faults are tied to submissions, so that all of them fall among live episodes on a machine of any speed. */
async function train(trainer, servers, engine, name) {
  const random = seeded(SEED, name, "faults");
  const ended = new AbortController();
  onTestFinished(() => ended.abort());
  await Promise.all(trainer.gateways.map((url) => trainer.call("/weights/resume", { version: 0 }, url)));
  const updating = (async () => {
    while (await sleep(UPDATE_EVERY_MS, true).then(() => !ended.signal.aborted)) await trainer.update(engine);
  })();

  const live = new Set();
  const fills = new Map();
  const victims = [];
  const isDue = (at, times) => Math.floor(((at + 1) * times) / GROUPS) > Math.floor((at * times) / GROUPS);
  for (let at = 0, filled = 0; at < GROUPS; at++) {
    while (live.size >= GROUPS_AT_ONCE) await Promise.race(live);
    const fate = { 7: "cancelled", 11: "broken" }[at % 20];
    const playing = trainer.play(`g${at}`, fate, seeded(SEED, name, at)).then(() => live.delete(playing));
    live.add(playing);
    if (isDue(at + GROUPS - 2, 6) && at < 0.8 * GROUPS) {
      const server = servers[filled++ % servers.length];
      fills.set(
        server,
        Promise.resolve(fills.get(server)).then(() => server.fillDisk(ended.signal)),
      );
    }
    if (!isDue(at, KILLS)) continue;
    await sleep(1000 * random());
    // Each round kills every server once, in an order of its own.
    if (victims.length === 0) victims.push(...servers);
    await victims.splice(Math.floor(victims.length * random()), 1)[0].kill();
  }
  await Promise.all(live);
  ended.abort();
  await Promise.all([updating, ...fills.values()]);
}

function tamper(store, file, sql) {
  const db = new Database(join(store, file));
  db.exec(sql).close();
}

test.each(Object.keys(LAYOUTS))("%s", async (name) => {
  if (!process.env.CHAOS_DISKS) throw new Error("run this with npm run test:chaos, which makes its disks");
  const startedAt = performance.now();
  const [engine, { receipts, flags }] = [await startEngine(seeded(SEED, name, "engine")), await startReceipts()];
  const { runner, gateways } = LAYOUTS[name](
    (role, ...rest) => new Supervised(role, ...rest, seeded(SEED, role)),
    ["--model", writeModel(), "--engine", engine.url],
    [...flags, "--retries", "1", ...(REPLAYS ? [] : ["--no-replay"])],
  );
  const servers = [...new Set([...gateways, runner])];
  const [stores, gatewayStores] = [servers, gateways].map((some) => some.map(({ store }) => store));
  engine.isDiskFull = () => gateways.some(({ isFull }) => isFull);
  const urls = gateways.map(({ url }) => url);
  const trainer = new Trainer(runner.url, urls, AbortSignal.timeout(DEADLINE_MS));
  await Promise.race([train(trainer, servers, engine, name), ...servers.map(({ life }) => life)]);

  const { groups: again, closed: states } = await trainer.call("/rollouts/receive", { ids: trainer.submitted });
  const whileIdle = check.sandboxProcesses();
  await Promise.all(gateways.map(({ url }) => trainer.call("/weights/pause", {}, url)));
  await Promise.all(servers.map((server) => server.stop()));
  const delivered = [...trainer.delivered, ...again].flatMap(({ episodes }) => episodes);
  const exportAll = () => exported(runner.store, ...storeFlags(...stores));
  const episodes = await exportAll();
  const { totals, problems } = check.accounts(trainer, states, episodes);
  const read = () => readStores(runner.store, gatewayStores);
  const stored = read();
  const waste = thrownAway(engine.tokens, stored, trainer.delivered, states);
  const sum = (key) => servers.reduce((total, server) => total + server[key], 0);
  console.log(name, {
    ...totals,
    attempts: episodes.reduce((total, { attempt }) => total + attempt, 0),
    receipts: receipts.length,
    kills: Object.fromEntries(servers.map((server) => [server.name, server.kills])),
    fullDisks: Object.fromEntries(servers.map((server) => [server.name, server.fills])),
    drops: engine.drops,
    updates: trainer.updates,
    ...waste,
    seconds: Math.round((performance.now() - startedAt) / 1000),
  });

  const bothViews = (judge) => [...judge(delivered), ...judge(episodes)];
  const found = {
    lost: bothViews((some) => check.lostTurns(receipts, stored, some)),
    work: bothViews((some) => check.wrongWork(stored, some)),
    twice: bothViews(check.trainedTwice),
    wrong: bothViews((some) => check.wrongTokens(some, engine.tokens)),
    bounds: check.brokenBounds(trainer.delivered, engine.tokens),
    unfair: bothViews(check.unfairRewards),
    audit: await check.auditProblems(stores),
    left: [...whileIdle, ...check.sandboxProcesses(), ...(await check.sandboxFolders())],
    accounts: problems,
  };
  expect(Object.entries(found).filter(([, list]) => list.length > 0)).toEqual([]);
  // Passing means little if the faults missed, or if they left nothing to judge.
  expect([sum("kills"), totals.submitted]).toEqual([KILLS, N * GROUPS]);
  expect(Math.min(sum("fills"), engine.drops, trainer.updates, totals.null, totals.cancelled)).toBeGreaterThan(0);
  expect(totals.rewarded).toBeGreaterThan(0.7 * totals.submitted);
  if (REPLAYS) expect(waste.percentThrownAway).toBeLessThan(5);

  // Each check must notice the damage that it is there for.
  const sound = delivered.find(({ reward }) => reward === 1);
  const [row] = sound.trajectories;
  const withRow = (change) => [{ ...sound, trajectories: [{ ...row, ...change }] }];
  const lastTurnOff = withRow({ response_mask: row.response_mask.map((bit, at) => (at < 40 ? bit : 0)) });
  expect(check.lostTurns(receipts, stored, lastTurnOff)).toHaveLength(1);
  expect(check.wrongWork(stored, lastTurnOff)).toHaveLength(1);
  expect(check.trainedTwice([...delivered, sound])).toHaveLength(1);
  const spans = row.version_spans.map((span) => ({ ...span, version: span.version - 1 }));
  expect(check.wrongTokens(withRow({ version_spans: spans }), engine.tokens)).toHaveLength(1);
  expect(check.wrongTokens(withRow({ prompt_ids: [...row.prompt_ids, 0] }), engine.tokens)).toHaveLength(1);
  const home = trainer.delivered.find(({ episodes }) => episodes.includes(sound));
  const boundsWith = (episode) => check.brokenBounds([{ ...home, episodes: [episode] }], engine.tokens);
  expect([...boundsWith({ ...sound, staleness: -1 }), ...boundsWith(lastTurnOff[0])]).toHaveLength(2);
  expect(check.unfairRewards([{ ...sound, reward: 0 }])).toHaveLength(1);
  const ofSound = `session_id = '${sound.session_id}'`;
  for (const store of gatewayStores)
    tamper(store, "sessions.db", `UPDATE turns SET sampled_ids = zeroblob(length(sampled_ids)) WHERE ${ofSound}`);
  expect(check.lostTurns(receipts, read(), []).length).toBeGreaterThan(0);
  expect(await check.auditProblems(stores)).toEqual([expect.stringContaining("Audit failed for 1 ")]);
  tamper(runner.store, "ledger.db", `UPDATE attempts SET outcome = NULL WHERE ${ofSound}`);
  expect(check.accounts(trainer, states, await exportAll()).problems).toHaveLength(1);
  await openSandbox();
  expect(check.sandboxProcesses()).not.toEqual([]);
});
