import { expect, onTestFinished, test, vi } from "vitest";
import { GatewayClient } from "../../../runner/gateways/client.js";
import { ADMIN_KEY, startSession, user } from "../../support/gateway.js";

test.each(["command", "__proto__"])("a runner that keeps a copy gets a tool's parameter %s", async (name) => {
  const parameters = JSON.parse(`{"type":"object","properties":{"${name}":{"type":"string"}}}`);
  const session = await startSession({ spec: { with_conversations: true } });
  await session.chat([user("go")], { tools: [{ type: "function", function: { name: "bash", parameters } }] });
  const client = new GatewayClient(session.url, ADMIN_KEY, AbortSignal.abort());
  onTestFinished(() => client.close());
  const copy = JSON.stringify(await client.finalize(session.session_id, true));
  expect(copy).toContain(JSON.stringify(parameters));
  expect(JSON.parse(copy)).toEqual(await session.finalize());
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
