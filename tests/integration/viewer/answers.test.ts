import { renameSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, test } from "vitest";
import { eventually, exported, startServe } from "../../support/cli.js";
import { listen } from "../../support/engine.js";
import { admin, openSession, results, startTestGateway, user, weightsOf } from "../../support/gateway.js";
import { bash, textOf, tokenizerJson, writeModel } from "../../support/model.js";
import { refusal } from "../../support/rollouts.js";
import { scratch } from "../../support/scratch.js";
import { startRunner } from "../../support/stores.js";
import { startView, viewerAt } from "../../support/viewer.js";

const names = ({ lines }) => lines.map(({ name }) => name);
const textIn = ({ content, parts }) => content ?? parts.join("");
const spelled = ({ ids, pieces }) => Buffer.concat(ids.map((id) => Buffer.from(pieces[id]))).toString();

async function startStore(options) {
  const model = writeModel();
  const gateway = await startTestGateway({ policy: () => "fine", modelFolder: model, modelName: model, ...options });
  return { gateway, model, ...weightsOf(gateway.url), ...startRunner(gateway.folder) };
}

test("lists filter, sort and search, and the charts' points lead to their episodes", async () => {
  const { gateway, store, play, resume } = await startStore();
  await resume(9);
  await play("a-0", gateway, { reward: 1, prompt: 'say "Needle" 100%' });
  await play("a-1", gateway, { reward: 0 });
  await resume(10);
  await play("b-0", gateway, { reward: null });
  await play("b-0", gateway, { reward: 0.25 });
  await play("b-1", gateway, { reward: 0.25 });
  await play("c-0", gateway, { reward: null });
  await play("d-0", gateway, { run: "r2" });
  const { ask, request } = await startView([store]);
  const list = async (query) => names(await ask("episodes", { run: "r1", ...query }));

  expect((await ask("runs")).runs.map(({ name }) => name)).toEqual(["name of r2", "name of r1"]);
  const run = await ask("run", { run: "r1" });
  expect(run.points.map(({ label, health }) => [label, health.meanReward, health.noSignalShare])).toEqual([
    ["9", 0.5, 0],
    ["10", 0.25, 1],
  ]);
  expect(await list({ from: "9" })).toEqual(["a-1", "a-0"]);
  expect(await list({ from: "9", to: "10", order: "asc" })).toEqual(["a-0", "a-1", "b-0", "b-1", "c-0"]);
  expect(await list({ from: "8" })).toEqual([]);
  expect(await list({ from: "2", to: "9.5" })).toEqual(["a-1", "a-0"]);
  expect(await list({ to: "9" })).toEqual(["a-1", "a-0"]);
  expect(await list({ by: "group", from: "2" })).toEqual(["b-1", "b-0"]);
  expect(await list({ sort: "reward" })).toEqual(["a-0", "b-0", "b-1", "a-1", "c-0"]);
  expect(await list({ sort: "reward", order: "asc" })).toEqual(["a-1", "b-0", "b-1", "a-0", "c-0"]);
  expect(await list({ sort: "version", order: "asc", max: "1" })).toEqual(["a-0", "a-1", "b-0", "b-1"]);
  expect(await list({ min: "0", max: "0.5" })).toEqual(["b-1", "b-0", "a-1"]);
  expect(await list({ outcome: "sandbox_lost" })).toEqual(["c-0", "b-0"]);
  expect(await list({ has: "replaced" })).toEqual(["b-0"]);
  expect(await list({ q: "B-1 completed" })).toEqual(["b-1"]);
  expect(await list({ q: ".*" })).toEqual([]);
  expect(await list({ said: '"needle" 100%' })).toEqual(["a-0"]);
  expect(await list({ said: "FINE" })).toHaveLength(5);
  expect(await list({ said: "content" })).toEqual([]);

  const groups = async (query) => (await ask("groups", { run: "r1", ...query })).lines;
  const [mixed, ...others] = await groups({ signal: "mixed" });
  expect([mixed.id, mixed.spread, others]).toEqual(["a", 1, []]);
  expect(await Promise.all(mixed.extremes.map(async (id) => (await ask("episode", { id })).reward))).toEqual([1, 0]);
  expect((await groups({ signal: "equal" })).map(({ id, episodes }) => [id, episodes])).toEqual([["b", 2]]);
  expect((await groups({ from: "10", sort: "reward" })).map(({ id }) => id)).toEqual(["b", "c"]);
  expect(await ask("episode", { id: "b-0" })).toMatchObject({ attempt: 2, reward: 0.25 });

  expect(await refusal(request("episodes", { min: "high" }))).toBe("400 invalid_request: min: must be a number");
  expect(await refusal(request("episodes", { sort: "constructor" }))).toMatch(/^400 invalid_request: sort: /);
  expect(await refusal(request("run", { run: "r3" }))).toMatch(/^404 .* run r3/);
  expect(await refusal(request("episode", { id: "z" }))).toMatch(/^404 .* no episode z/);
  expect(await refusal(request("tokens", { id: "a-0", row: "1" }))).toMatch(/^404 .* no row 1/);
});

test("pages hold each episode once, and many groups share a chart's point", async () => {
  const { store, note } = startRunner();
  for (let at = 0; at < 120; at++) await note(`e${at}`, { run: "r", reward: at % 2 });
  const { ask } = await startView([store]);
  const pages = await Promise.all([1, 2, 99].map((page) => ask("episodes", { page, sort: "reward" })));
  expect(pages.map(({ page, lines }) => `${page}: ${lines.length}`)).toEqual(["1: 50", "2: 50", "3: 20"]);
  expect(new Set(pages.flatMap(names)).size).toBe(120);
  const { by, points } = await ask("run", { run: "r" });
  expect([by, points.length, points[1].from, points[1].to]).toEqual(["group", 40, 4, 6]);
  expect(names(await ask("episodes", { run: "r", by, from: 4, to: 6 })).sort()).toEqual(["e3", "e4", "e5"]);
});

test("the tokens are those that export gives, and the tree says why each branch began", async () => {
  const { gateway, store, resume } = await startStore();
  const session = await openSession(gateway.url, { call_rules: [{ label: "auxiliary", last_user: "a title" }] });
  gateway.engine.script(`<think>\nLook first.\n</think>\n\n${bash("ls")}`, "Voilà 日本", "Another end", "Title");
  await resume(1);
  const call = await session.chat([user("go")]);
  await resume("two");
  await session.chat([user("go"), call, ...results(call, "one file")]);
  await session.chat([user("go"), call, ...results(call, "no file")]);
  await session.chat([user("write a title")]);
  await session.finalize();
  const { ask } = await startView([store]);
  const id = session.session_id;

  const [{ trajectories }] = await exported(store);
  expect(trajectories).toHaveLength(2);
  for (const [row, { prompt_ids: prompt, ...rest }] of trajectories.entries()) {
    const tokens = await ask("tokens", { id, row });
    const zeros = prompt.map(() => 0);
    expect(tokens).toMatchObject({
      ids: [...prompt, ...rest.response_ids],
      mask: [...zeros, ...rest.response_mask],
      logprobs: [...zeros, ...rest.response_logprobs],
      notice: null,
    });
    expect(spelled(tokens)).toBe(textOf(tokens.ids));
  }
  const main = await ask("tokens", { id, row: 1 });
  expect(main.spans.map(({ start, end, version }) => [version, textOf(main.ids.slice(start, end))])).toEqual([
    [1, `<think>\nLook first.\n</think>\n\n${bash("ls")}<|im_end|>`],
    ["two", "Another end<|im_end|>"],
  ]);

  const { tree, rowLines } = await ask("episode", { id });
  expect(tree.map(({ parent, row }) => `${parent} ${row}`)).toEqual(["null 1", "0 0", "0 1", "null null"]);
  expect(tree[2].branch).toEqual({ reason: "history_edited", detail: expect.stringContaining('became "no file"') });
  expect(rowLines.map(({ tokens, trained }) => [tokens, trained])).toEqual(
    trajectories.map((row) => [
      row.prompt_ids.length + row.response_ids.length,
      row.response_mask.filter(Boolean).length,
    ]),
  );
  const entries = async (query) =>
    (await ask("transcript", { id, ...query })).entries.map(({ message, turn, trained }) => [
      message.reasoning || textIn(message),
      turn,
      trained,
    ]);
  expect(await entries({ row: 0 })).toEqual([
    ["go", null, false],
    ["Look first.", 0, false],
    ["one file", null, false],
    ["Voilà 日本", 1, true],
  ]);
  expect((await entries({ turn: 3 })).at(-1)).toEqual(["Title", 3, false]);
});

test("without the right tokenizer, tokens are ids, and the page is told why", async () => {
  const { gateway, store, play, model } = await startStore();
  await play("a-0", gateway);
  const moved = join(scratch(), "model");
  renameSync(model, moved);
  const tokensWith = async (...flags) => (await startView([store], flags)).ask("tokens", { id: "a-0", row: 0 });

  expect(await tokensWith()).toMatchObject({
    pieces: null,
    notice: expect.stringMatching(/not on this machine.*--model/),
  });
  expect(spelled(await tokensWith("--model", moved))).toContain("do a-0");

  const other = tokenizerJson();
  const { vocab } = other.model;
  [vocab.f, vocab.z] = [vocab.z, vocab.f];
  writeFileSync(join(moved, "tokenizer.json"), JSON.stringify(other));
  expect(await tokensWith("--model", moved)).toMatchObject({
    pieces: null,
    notice: expect.stringMatching(/not spell/),
  });
});

test("a model that a store names is never downloaded", async () => {
  const { gateway, store, play } = await startStore({ modelName: "owner/model" });
  await play("a-0", gateway);
  const asked = [];
  const hub = await listen(
    createServer((request, response) => asked.push(request.url) && response.writeHead(404).end()),
  );
  const { ask } = await startView([store], [], { env: { HF_ENDPOINT: hub, ROLLCAGE_CACHE: scratch() } });
  expect((await ask("tokens", { id: "a-0", row: 0 })).notice).toContain("owner/model is not on this machine");
  expect(asked).toEqual([]);
});

test("a runner's store has the tokens, and its gateway's store adds the messages", async () => {
  const { gateway } = await startStore();
  const runner = startRunner();
  await runner.play("a-0", gateway, { log: "x".repeat(2_000_007) });
  const [alone, both] = [await startView([runner.store]), await startView([runner.store, gateway.folder])];
  const [copied, held] = [await alone.ask("episode", { id: "a-0" }), await both.ask("episode", { id: "a-0" })];
  expect([copied.tree, held.tree.length]).toEqual([null, 2]);
  expect(copied.rowLines).toEqual(held.rowLines);
  const query = { id: "a-0", row: 0 };
  expect((await alone.ask("tokens", query)).logprobs).toEqual((await both.ask("tokens", query)).logprobs);
  expect((await alone.ask("outputs", query)).logs.agent.cut).toBe(7);
});

test("it follows a store that is being written, and never gives away an open session's id", async () => {
  const { gateway, store, begin } = await startStore();
  const { ask } = await startView([store]);
  expect((await ask("runs")).runs).toEqual([]);
  const { session, finish } = await begin("a-0", gateway);
  const lone = await openSession(gateway.url);
  const { lines } = await eventually(async () => {
    const listing = await ask("episodes", { outcome: "running" });
    expect(listing.total).toBe(2);
    return listing;
  });
  const told = JSON.stringify([lines, await Promise.all(lines.map(({ id }) => ask("episode", { id })))]);
  for (const { session_id: id } of [session, lone]) {
    expect(told).not.toContain(id.slice(16));
    expect((await ask("episodes", { q: id.slice(16) })).total).toBe(0);
  }
  expect((await ask("episode", { id: "a-0" })).tree).toHaveLength(1);
  await finish();
  const ended = { outcome: "completed", session: session.session_id, turns: 2 };
  await eventually(async () => expect(await ask("episode", { id: "a-0" })).toMatchObject(ended));
});

test("a store that is deleted and begun again is read afresh", async () => {
  const { gateway } = await startStore();
  const { store, ledger, play } = startRunner();
  await play("old-0", gateway);
  const { ask, request } = await startView([store]);
  ledger.close();
  rmSync(store, { recursive: true });
  expect(await refusal(request("runs"))).toMatch(/^503 .* is not a Rollcage store/);
  await startRunner(store).play("new-0", gateway);
  expect(names(await ask("episodes"))).toEqual(["new-0"]);
});

test("a hosted API's session has a transcript, and no tokens", async () => {
  const upstream = await openSession((await startStore()).gateway.url);
  const hosted = ["--engine-kind", "openai", "--engine", upstream.base_url, "--model", "big", "--store", scratch()];
  const { url } = await startServe(hosted);
  const { session_id: id, chat, finalize } = await openSession(url);
  await chat([user("go")]);
  await finalize();
  const { ask, request } = viewerAt(url, admin);
  expect(await ask("episode", { id })).toMatchObject({ hasTokens: false, rows: 0, turns: 1 });
  expect((await ask("transcript", { id, row: 0 })).entries.map(({ message }) => textIn(message))).toEqual([
    "go",
    "fine",
  ]);
  expect((await request("tokens", { id, row: 0 })).status).toBe(404);
});

test("a session whose gateway died before it stored the summary has its figures, and is searched", async () => {
  const gateway = await startTestGateway();
  const session = await gateway.session();
  await session.chat([user("needle")]);
  await session.finish();
  new Database(join(gateway.folder, "sessions.db")).exec("DELETE FROM summaries").close();
  const { ask } = await startView([gateway.folder]);
  expect((await ask("episodes", { said: "needle" })).lines).toMatchObject([{ turns: 1, rows: 1 }]);
});
