// Fills stores as a runner would, with real gateways and no sandboxes.
import { createHash } from "node:crypto";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import Database from "better-sqlite3";
import { onTestFinished } from "vitest";
import { Ledger } from "../../runner/ledger/ledger.js";
import { packCopy } from "../../runner/task/session-copy.js";
import { openSession, startTestGateway, user } from "./gateway.js";
import { scratch } from "./scratch.js";

export const storeFlags = (...stores) => stores.flatMap((store) => ["--store", store]);

export function copyOf(store) {
  const copy = scratch();
  cpSync(store, copy, { recursive: true });
  return copy;
}

export async function endedWithCopy(session) {
  const copy = await session.finalize();
  return { rows: copy.trajectories.length, oldest_resumes: copy.oldest_resumes, copy: packCopy(copy) };
}

export function startRunner(store = scratch()) {
  const ledger = new Ledger(store, "write");
  onTestFinished(() => ledger.close());

  /** Begins an attempt at the episode `GROUP-N`, and takes one turn. */
  async function begin(id, gateway, { run = "r1", prompt = `do ${id}` } = {}) {
    const isSeparate = gateway.folder !== store;
    ledger.addRun(run, { name: `name of ${run}` });
    const episode = { id, runId: run, groupId: id.split("-")[0], task: { id: "t" } };
    const key = ledger.begin(episode, isSeparate ? gateway.url : null);
    const session = await openSession(gateway.url, { metadata: { episode_id: id, attempt: key.attempt } });
    ledger.setSession(key, session.session_id);
    const history = [user(prompt), await session.chat([user(prompt)])];
    async function finish({ reward = 1, log = "a log", changes = [] } = {}) {
      await session.chat([...history, user("go on")]);
      const verdict = { outcome: reward === null ? "sandbox_lost" : "completed", reward, detail: "" };
      const rest = { rewardInfo: verdict, warnings: [], stageMs: {}, agentResult: null, logs: { agent: log } };
      const work = { taskDigest: "", outcome: "completed", changes };
      await ledger.finish(key, { ...verdict, ...rest, work, session: await endedWithCopy(session) }, isSeparate);
      return key;
    }
    return { session, finish };
  }
  const play = async (id, gateway, options) => (await begin(id, gateway, options)).finish(options);

  /** Records an attempt at the episode `GROUP-N` that had no session. */
  async function note(id, { run = "r1", task = "t", reward = 1 } = {}) {
    ledger.addRun(run, { name: `name of ${run}` });
    // Attempts under one id that begin in the same millisecond count as copies.
    await sleep(2);
    const key = ledger.begin({ id, runId: run, groupId: id.split("-")[0], task: { id: task } }, null);
    const verdict = { outcome: "completed", reward, detail: "" };
    await ledger.finish(
      key,
      { ...verdict, rewardInfo: verdict, warnings: [], stageMs: {}, agentResult: null, logs: {} },
      false,
    );
  }
  return { store, ledger, begin, play, note };
}

/** Copies of one session that has six turns and about 100,000 tokens. */
export async function largeStore(copies) {
  const gateway = await startTestGateway();
  const session = await gateway.session();
  const noise = createHash("shake256", { outputLength: 50_000 }).digest("hex");
  const history = [user("go")];
  for (const text of [noise, "a", "b", "c", "d", "e"]) history.push(await session.chat(history), user(text));
  await session.finalize();
  await gateway.close();

  const db = new Database(join(gateway.folder, "sessions.db"));
  db.exec("CREATE TEMP TABLE s AS SELECT * FROM sessions; CREATE TEMP TABLE t AS SELECT * FROM turns; BEGIN");
  for (let copy = 1; copy < copies; copy++)
    db.exec(`UPDATE s SET id = 'copy${copy}'; UPDATE t SET session_id = 'copy${copy}';
      INSERT INTO sessions SELECT * FROM s; INSERT INTO turns SELECT * FROM t`);
  db.exec("COMMIT").close();
  return gateway.folder;
}
