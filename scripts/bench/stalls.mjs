// Work that must not hold up model calls, or grow faster than its size. Each is measured at a size and at ten times it.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { sessionSpecSchema } from "../../dist/common/api.js";
import { randomId } from "../../dist/common/digest.js";
import { parseBody } from "../../dist/common/http/body.js";
import { startGateway } from "../../dist/gateway/gateway.js";
import { ReplyReader } from "../../dist/gateway/model/families/reply-reader.js";
import { loadModel } from "../../dist/gateway/model/model.js";
import { SessionStore } from "../../dist/gateway/store/store.js";
import { GatewayClient } from "../../dist/runner/gateways/client.js";
import { StoreReader } from "../../dist/src/records/store-reader.js";
import { selectRows } from "../../dist/src/rollouts/select-row.js";
import { scratchFolder, threadCpuMs } from "./queues/support.mjs";
import { addTurn } from "./support/made-up-store.mjs";
import { printTable } from "./support/report.mjs";
import { MODEL } from "./support/workload.mjs";

const MB = 2 ** 20;
const ADMIN_KEY = "bench-admin-key-0123456789";
const model = await loadModel(MODEL, { reasoningHistory: "keep", specialTokens: "text" });

async function cpuMsOf(work) {
  // The kernel brings its count up to date when the thread sleeps.
  await sleep(1);
  const before = threadCpuMs();
  await work();
  await sleep(1);
  return threadCpuMs() - before;
}

function newSession(store) {
  const provenance = { has_tokens: true, logprobs_mode: "unknown", special_tokens: "text" };
  return store.createSession(randomId(), "", { ...sessionSpecSchema.parse({}), ...provenance }, null).id;
}

/** What a runner asks of its gateway, with both on this thread. */
async function episodeEnds(rows) {
  const folder = scratchFolder();
  const store = new SessionStore(folder, "write");
  const id = newSession(store);
  for (let at = 0; at < rows; at++) addTurn(store, id, at, 0, 45_000, null);
  await sleep(1000);
  const policy = { info: { fingerprint: "" } };
  const gateway = await startGateway({ policy, store, adminKey: ADMIN_KEY, host: "127.0.0.1", port: 0 });
  const client = new GatewayClient(gateway.url, ADMIN_KEY, AbortSignal.abort());
  await client.weights();
  const ms = await cpuMsOf(async () => {
    await client.status(id);
    await client.conversation(id);
    if ((await client.end(id)).rows !== rows) throw new Error("the episode has lost rows");
  });
  await Promise.all([client.close(), gateway.close()]);
  store.close();
  return ms;
}

function refusedBody(megabytes) {
  const body = Buffer.from(`[${"{},".repeat((megabytes * MB) / 3)}0]`);
  return cpuMsOf(() => {
    try {
      parseBody(body);
    } catch (error) {
      if (error.message.includes("more than")) return;
    }
    throw new Error("the body was not refused for its values");
  });
}

/** Each row has 4,000 tokens, of which the last 100 are its own. */
function mostSampled(count) {
  const [shared, own] = [Array.from({ length: 3900 }, (_, at) => at), 100];
  const rows = Array.from({ length: count }, (_, row) => ({
    prompt_ids: [1],
    response_ids: shared.concat(Array(own).fill(row)),
    response_mask: shared.map(() => Number(row === 0)).concat(Array(own).fill(1)),
    response_logprobs: Array(shared.length + own).fill(-1),
    version_spans: Array.from({ length: 40 }, (_, at) => ({ start: own * at, end: own * (at + 1) })).slice(row && -1),
  }));
  return cpuMsOf(() => selectRows(rows, "most_sampled"));
}

const replyOf = (text) => async (tokens) => {
  const [id] = await model.tokenizer.encode(text);
  const reader = new ReplyReader(model, { startsInReasoning: false, tools: [], stop: ["\n\nHuman:"] }, () => undefined);
  return cpuMsOf(() => {
    for (let at = 0; at < tokens; at++) reader.push(id);
    if (reader.end("", "length").reply.content.length !== tokens) throw new Error("the reply has lost text");
  });
};

const storeGrowth = (hasReader) => async (turns) => {
  const folder = scratchFolder();
  const store = new SessionStore(folder, "write");
  const ids = Array.from({ length: 10 }, () => newSession(store));
  for (let at = 0; at < 3; at++) store.finalize(newSession(store));
  const reader = hasReader ? new StoreReader(folder) : undefined;
  const episodes = reader?.episodes();
  if (episodes?.next().done) throw new Error("the reader has ended");
  for (let turn = 0; turn < turns / ids.length; turn++) {
    for (const id of ids) {
      addTurn(store, id, turn, 0, 1500);
      store.setDelivery(id, turn, turn + 2);
    }
    await sleep(10);
  }
  const bytes = readdirSync(folder).reduce((sum, name) => sum + statSync(join(folder, name)).size, 0);
  episodes?.return();
  reader?.close();
  store.close();
  return bytes / MB;
};

const CASES = [
  ["An episode of N rows of 45,000 tokens ends, ms", 90, episodeEnds],
  ["A body of N MB is past the JSON limits, ms", 3, refusedBody],
  ["`most_sampled` among N branches, ms", 300, mostSampled],
  ["A reply of N newlines, with a stop sequence, ms", 130_000, replyOf("\n")],
  ["The same with letters, ms", 130_000, replyOf("a")],
  ["The store after N turns beside a stopped reader, MB", 1000, storeGrowth(true)],
  ["The same with no reader, MB", 1000, storeGrowth(false)],
];

const rows = [];
for (const [what, size, measure] of CASES) {
  // For the compiler.
  await measure(size);
  const figures = [await measure(size), await measure(10 * size)];
  rows.push([what, size.toLocaleString("en"), ...figures.map((each) => each.toFixed(0))]);
}
printTable("Stalls, in CPU time of the main thread", [["Cost", "N", "At N", "At 10 N"], ...rows]);
