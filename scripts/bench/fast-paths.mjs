// What each fast path saves: CPU per turn without it, against a gateway with all of them. The gateways and their
// client share this process, so that the model is loaded and the code warmed up only once.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { FAST_PATHS } from "../../dist/gateway/fast/fast-paths.js";
import { KnownPrompts } from "../../dist/gateway/fast/known-prompts.js";
import { plainContext } from "../../dist/src/app/context.js";
import { buildGateway } from "../../dist/src/app/gateway.js";
import { buildModel } from "../../dist/src/app/model.js";
import { COMMANDS } from "../../dist/src/settings/commands.js";
import { resolveConfig } from "../../dist/src/settings/resolve.js";
import { printTable } from "./support/report.mjs";
import { startEngine } from "./support/servers.mjs";
import { Conversation, closeConnections, DIALECTS, MODEL, post, sourceChunks } from "./support/workload.mjs";

const STRETCH = Number(process.env.BENCH_TURNS ?? 100);
const TURNS_IN_SLICE = 10;

const without = (name) => ({ ...FAST_PATHS, [name]: undefined });

function cacheWithout(name) {
  const cache = FAST_PATHS.requestCache();
  const parse = (sessionId, bytes) => Object.assign(cache.parse(sessionId, bytes), { [name]: undefined });
  return { ...FAST_PATHS, requestCache: () => ({ ...cache, parse }) };
}

/** What the first three save depends on the dialect. */
const LEFT_OUT = Object.entries({
  Nothing: FAST_PATHS,
  "Checking once": cacheWithout("check"),
  "Notes of the last call": cacheWithout("memory"),
  "Known digests": cacheWithout("digestMemo"),
  "The whole request cache": without("requestCache"),
  "Fast BPE": without("loadEncoder"),
  "Known prompts": { ...FAST_PATHS, promptWriter: new KnownPrompts(0) },
  "Known prompts, and ids as JSON": without("promptWriter"),
  "Usual events": without("usualEvents"),
  "The echo filter": without("echoFilter"),
  Everything: {},
  "Nothing, to show the noise": FAST_PATHS,
});

const [context, chunks, engine] = [plainContext(), sourceChunks(), await startEngine("whole")];
const folder = mkdtempSync(join(tmpdir(), "rollcage-bench-"));
process.once("exit", () => rmSync(folder, { recursive: true, force: true }));
const models = new Map();
const gateways = [];
for (const [at, [, fastPaths]] of LEFT_OUT.entries()) {
  const settings = { store: join(folder, String(at)), model: MODEL, engine: [engine.url] };
  const config = await resolveConfig(COMMANDS.serve, undefined, settings);
  const loaded = models.get(fastPaths.loadEncoder) ?? (await buildModel(config, context.cancel, fastPaths));
  models.set(fastPaths.loadEncoder, loaded);
  gateways.push(await buildGateway(config, context, { fastPaths, loaded }));
}

let used = 0;

/** Gives each side's CPU per turn, in two stretches of one session. They take turns, so that noise falls on all alike. */
async function play(built, dialect) {
  const sides = [];
  for (const { gateway, adminKey } of built) {
    const session = await post(`${gateway.url}/sessions`, "{}", { authorization: `Bearer ${adminKey}` });
    sides.push({ conversation: new Conversation(JSON.parse(session).base_url, dialect), ms: [0, 0] });
  }
  const order = [...sides];
  for (let done = 0; done < 2 * STRETCH; done += TURNS_IN_SLICE)
    // One side's garbage is partly collected in the next one's time.
    for (const { conversation, ms } of order.reverse()) {
      const before = process.cpuUsage();
      for (let turn = 0; turn < TURNS_IN_SLICE; turn++) await conversation.turn(chunks[used++ % chunks.length]);
      const { user, system } = process.cpuUsage(before);
      ms[Math.floor(done / STRETCH)] += (user + system) / 1000 / STRETCH;
    }
  return sides.map(({ ms }) => ms);
}

// To warm up both the fast and the plain code.
await play(gateways.slice(-2), DIALECTS.chat);
const NAMES = ["chat", "messages", "responses", "gemini"];
const results = [];
for (const name of NAMES) results.push(await play(name === "chat" ? gateways : gateways.slice(0, 3), DIALECTS[name]));
await context.cleanup.close(console.error);
await Promise.all([engine.stop(), closeConnections()]);

const cell = (sides, at) =>
  sides[at]?.map((ms, stretch) => (at ? (ms / sides[0][stretch]).toFixed(2) : `${ms.toFixed(1)} ms`)).join(", ") ?? "";
printTable(`CPU per turn against the first row, in the first ${STRETCH} turns and in the next`, [
  ["Left out", ...NAMES],
  ...LEFT_OUT.map(([name], at) => [name, ...results.map((sides) => cell(sides, at))]),
]);
