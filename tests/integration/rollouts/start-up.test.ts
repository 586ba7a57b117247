import { readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import { eventually, prepareRun, startCli, startServe } from "../../support/cli.js";
import { gate, listen } from "../../support/engine.js";
import { freePort } from "../../support/free-port.js";
import { admin, ok } from "../../support/gateway.js";
import { refusal, rolloutClient } from "../../support/rollouts.js";
import { task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

/** Passes each request on to the server that `choose` gives for its URL. */
const startProxy = (choose) =>
  listen(
    createServer(async (incoming, response) => {
      const { url, method, headers } = incoming;
      const onward = request((await choose(url)) + url, { method, headers }, (reply) =>
        reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
      );
      incoming.pipe(onward.on("error", () => response.destroy()));
    }),
  );

test.each(["its own gateway", "a shard"])("with %s, /health fails until the service takes work", async (layout) => {
  const { model, engine, tasksPath } = await prepareRun([task()]);
  const modelFlags = (url) => ["--model", model, "--engine", url];
  const shard = layout === "a shard" && (await startServe([...modelFlags(engine.url), "--store", scratch()]));
  const port = await freePort();
  const status = async (route) =>
    (await fetch(`http://127.0.0.1:${port}${route}`, { headers: admin }).catch(() => undefined))?.status;
  // What the server asks of others while it starts waits here, so these are seen in the middle of its start.
  const seen = [];
  const proxy = await startProxy(async () => {
    seen.push([await status("/health"), await status("/rollouts")].join());
    return (shard || engine).url;
  });
  const policy = shard ? ["--gateway", proxy] : modelFlags(proxy);
  startCli(["serve", "--port", `${port}`, "--tasks", tasksPath, "--store", scratch(), ...policy]);
  await eventually(async () => expect(await status("/health")).toBe(200));
  expect(await status("/rollouts")).toBe(200);
  expect(seen).not.toContain("200,503");
  expect(seen).toContain("503,503");
});

test("a submitted row is read by the server's columns, answer rules and exclusions", async () => {
  const exclude = join(scratch({ list: "7\n" }), "list");
  const columns = ["--prompt-column", "q", "--answer-column", "a", "--id-column", "key"];
  const { tasksPath, modelFlags } = await prepareRun([{ key: 1, q: "?", a: 1 }], () => "The answer is 72.");
  const rules = [...columns, "--answer-tolerance", "1", "--exclude", exclude];
  const { send, wait } = rolloutClient((await startServe(["--tasks", tasksPath, ...modelFlags, ...rules])).url);
  for (const excluded of [task({ id: "7" }), { key: 7, q: "How many?", a: 72 }])
    expect(await refusal(send("", { id: "g", task: excluded }))).toContain("left out by the server's --exclude");
  await ok(send("", { id: "g", task: { key: 8, q: "How many?", a: 72.5 } }));
  expect(await wait("g")).toMatchObject({ task_id: "8", episodes: [{ reward: 1 }] });
});

test("a lost attempt is finalized on its own shard, of two that differ only in their query", async () => {
  const { model, engine, tasksPath } = await prepareRun([task()], () => ({ text: "held", hold: gate() }));
  const shards = await Promise.all(
    [0, 1].map(() => startServe(["--model", model, "--engine", engine.url, "--store", scratch()])),
  );
  const finalized = [];
  const proxy = await startProxy((url) => {
    const [, at] = url.match(/a-secret-(\d)/);
    if (url.includes("/end?")) finalized.push(at);
    return shards[at].url;
  });
  const store = scratch();
  const gateways = [0, 1].flatMap((at) => ["--gateway", `${proxy}?shard=a-secret-${at}`]);
  const start = () => startServe([...gateways, "--tasks", tasksPath, "--store", store]);
  const first = await start();
  await rolloutClient(first.url).submit("g", { n: 2 });
  await eventually(() => expect(engine.calls).toHaveLength(2));
  first.child.kill("SIGKILL");
  await first.ended;
  await start();
  expect(finalized.sort()).toEqual(["0", "1"]);
  for (const file of ["ledger.db", "ledger.db-wal"])
    expect(readFileSync(join(store, file), "latin1")).not.toContain("a-secret");
});
