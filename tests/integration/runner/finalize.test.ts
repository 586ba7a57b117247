import { Decoder } from "@msgpack/msgpack";
import { expect, onTestFinished, test, vi } from "vitest";
import { GatewayClient } from "../../../runner/gateways/client.js";
import { Ledger } from "../../../runner/ledger/ledger.js";
import { ADMIN_KEY, startSession, user } from "../../support/gateway.js";
import { scratch } from "../../support/scratch.js";

/** As the ledger gives it back, with the longest value that was written for it. */
async function keptCopy(session) {
  const client = new GatewayClient(session.url, ADMIN_KEY, AbortSignal.abort());
  const ledger = new Ledger(scratch(), "write");
  onTestFinished(() => Promise.all([client.close(), ledger.close()]));
  ledger.addRun("run", {});
  const key = ledger.begin({ id: "e", runId: "run", groupId: "g", task: { id: "t" } }, "shard");
  const ended = { ...(await client.end(session.session_id, true)), oldest_resumes: 7 };
  const rest = { rewardInfo: {}, warnings: [], stageMs: {}, agentResult: null, logs: {} };
  await ledger.finish(key, { outcome: "completed", reward: 1, detail: "", session: ended, ...rest }, true);
  const lengths = "SELECT length(session) AS size FROM outputs UNION ALL SELECT length(bytes) FROM blobs";
  return {
    copy: JSON.stringify(ledger.copy(key)),
    longest: ledger.sql(`SELECT max(size) FROM (${lengths})`).pluck().get(),
  };
}

test.each([
  ["command", 1],
  ["__proto__", 1],
  ["command", 100_000],
  ["__proto__", 100_000],
])("a runner's copy has a tool's parameter %s and %i words, in small parts", async (name, words) => {
  const parameters = JSON.parse(`{"type":"object","properties":{"${name}":{"type":"string"}}}`);
  const session = await startSession({ engineContext: 1_000_000, spec: { with_conversations: true } });
  const tools = [{ type: "function", function: { name: "bash", parameters } }];
  await session.chat([user("é ".repeat(words))], { tools });
  const decodedHere = vi.spyOn(Decoder.prototype, "decode");
  onTestFinished(() => decodedHere.mockRestore());
  const { copy, longest } = await keptCopy(session);
  expect(decodedHere).toHaveBeenCalledTimes(words === 1 ? 1 : 0);
  expect(longest).toBeLessThanOrEqual(256 * 1024);
  expect(copy).toContain(JSON.stringify(parameters));
  expect(JSON.parse(copy)).toEqual({ ...(await session.finalize()), oldest_resumes: 7 });
});

test.each([
  ["small", 10, true],
  ["large", 40_000, false],
])("the end of a %s session gives a count of its rows", async (_, words, isReadHere) => {
  const session = await startSession({ engineContext: 1_000_000 });
  for (const name of ["a", "b", "c"]) await session.chat([user(`${name} `.repeat(words))]);
  const client = new GatewayClient(session.url, ADMIN_KEY, AbortSignal.abort());
  onTestFinished(() => client.close());
  const id = session.session_id;
  const reads = ["turns", "outlines", "usage"].map((name) => vi.spyOn(session.store, name));

  expect((await client.status(id)).usage.turns).toBe(3);
  expect((await client.conversation(id)).messages).toHaveLength(2);
  expect((await client.recording(id)).length).toBeGreaterThan(3 * words);
  expect(await client.end(id)).toEqual({ session_id: id, rows: 3, oldest_resumes: 0 });
  expect((await client.status(id)).state).toBe("finalized");
  expect(await client.finalize(id)).toMatchObject({ trajectories: { length: 3 }, oldest_resumes: 0 });
  expect(reads.map(({ mock }) => mock.calls.length > 0)).toEqual(reads.map(() => isReadHere));
});
