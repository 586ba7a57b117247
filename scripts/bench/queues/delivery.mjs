// The longest that the thread which serves calls works at a stretch, while so many tokens are copied and delivered.
import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import Database from "better-sqlite3";
import { request } from "undici";
import { inPool } from "../../../dist/runner/schedule/pool.js";
import { BIN, startEngine } from "../support/servers.mjs";
import { Conversation, MODEL, post } from "../support/workload.mjs";
import { report, scratchFolder } from "./support.mjs";

const [tokens, isSharded] = [Number(process.argv[2]), process.argv[3] === "shards"];
const [EPISODE_TOKENS, ENDING_AT_ONCE] = [500_000, 8];
const KEY = "bench-admin-key-0123456789";
const ADMIN = { authorization: `Bearer ${KEY}` };

async function serve(flags) {
  const store = scratchFolder();
  const child = fork(BIN, ["serve", "--port", "0", "--store", store, ...flags], {
    execArgv: ["--import", "./scripts/bench/queues/slices.mjs"],
    env: { PATH: process.env.PATH, ROLLCAGE_ADMIN_KEY: KEY },
    stdio: ["ignore", "ignore", "pipe", "ipc"],
  });
  process.prependOnceListener("exit", () => child.kill("SIGKILL"));
  let printed = "";
  const url = await new Promise((resolve, reject) => {
    child.once("exit", () => reject(new Error(`serve ended: ${printed}`)));
    child.stderr.on("data", (text) => {
      printed += text;
      const [, found] = printed.match(/Serving on (\S+)\n/) ?? [];
      if (found) resolve(found);
    });
  });
  const slices = async () => child.send("slices") && (await once(child, "message"))[0];
  return { url, store, slices };
}

const gateway = await serve(["--model", MODEL, "--engine", (await startEngine("whole")).url]);
const service = isSharded ? await serve(["--gateway", gateway.url]) : gateway;
const call = async (route, body) =>
  JSON.parse(await post(`${service.url}/rollouts${route}`, JSON.stringify(body), ADMIN));

/** Each episode has two turns, and the second's context is then made long in the store. Gives what ends them. */
async function play(group, n, length) {
  const ids = Array.from({ length: n }, (_, at) => `${group}-${at}`);
  const context = Buffer.from(Uint32Array.from({ length }, (_, at) => (at * 7919) % 150_000).buffer);
  const db = new Database(join(gateway.store, "sessions.db"));
  for (const [at, id] of ids.entries()) {
    const session = await call("/sessions", { id, group_size: n, metadata: { group_id: group } });
    const conversation = new Conversation(session.base_url);
    for (const result of ["a", "b"]) await conversation.turn(result);
    const grow = "UPDATE turns SET context_ids = ? WHERE turn = 1 AND session_id = ?";
    db.prepare(grow).run(context.subarray(4 * at), session.session_id);
  }
  db.close();
  return () =>
    inPool(ids, ENDING_AT_ONCE, new AbortController().signal, (id) => call("/sessions/end", { id, reward: 1 }));
}

async function receive(id, size, accept) {
  const options = { method: "POST", headers: { ...ADMIN, accept }, body: JSON.stringify({ ids: [id] }) };
  let bytes = 0;
  for await (const chunk of (await request(`${service.url}/rollouts/receive`, options)).body) bytes += chunk.length;
  if (bytes < 3 * size) throw new Error(`the group ${id} came with ${bytes} bytes`);
}

async function longestSlice(work) {
  await service.slices();
  await work();
  const slices = await service.slices();
  return slices.reduce((a, b) => Math.max(a, b));
}

// Rows take one way out, wherever they were read from, so one form is enough with a shard.
const FORMS = { ...(!isSharded && { JSON: "application/json" }), MessagePack: "application/vnd.msgpack" };
// The threads have started, and the code is compiled.
await (await play("first", 4, 20_000))();
for (const accept of Object.values(FORMS)) await receive("first", 80_000, accept);

const copyMs = await longestSlice(await play("large", tokens / EPISODE_TOKENS, EPISODE_TOKENS));
const figures = isSharded ? { "Longest work at a stretch, while N tokens are copied from a shard, ms": copyMs } : {};
for (const [form, accept] of Object.entries(FORMS))
  figures[`Longest work at a stretch, while N tokens${isSharded ? " of a shard" : ""} go out as ${form}, ms`] =
    await longestSlice(() => receive("large", tokens, accept));
report(figures);
