import { once } from "node:events";
import { request } from "node:http";
import { expect, test, vi } from "vitest";
import { MAX_BODY_BYTES } from "../../../common/api.js";
import { eventually } from "../../support/cli.js";
import { startSession, user } from "../../support/gateway.js";

const refusal = async (pending) => {
  const response = await pending;
  return [response.status, (await response.json()).error.message];
};

function heldPolicy() {
  const waiting = [];
  return { waiting, policy: () => new Promise((resolve) => waiting.push(() => resolve("Hello."))) };
}

test("fault 34: a turn stores only what it added", async () => {
  const gateway = await startSession({ policy: () => "Go on." });
  const messages = [];
  for (let turn = 0; turn < 100; turn++) {
    messages.push(user(`${turn} `.padEnd(400, "x")));
    messages.push(await gateway.chat(messages));
  }
  const turns = gateway.store.turns(gateway.session_id);
  const sizeOf = (turn) => JSON.stringify([turn, gateway.store.call(gateway.session_id, turn.index)]).length;
  expect(turns[99].promptLength).toBeGreaterThan(40_000);
  expect(sizeOf(turns[99]) / sizeOf(turns[10])).toBeLessThan(1.02);
});

test("fault 35: an idle session leaves memory, and comes back with its history and its budget", async () => {
  const gateway = await startSession({
    limits: { idleMs: 40 },
    spec: { limits: { turns: 2 } },
    policy: () => "Hello.",
  });
  const loads = vi.spyOn(gateway.store, "turns");
  const first = await gateway.chat([user("One.")]);
  const messages = [user("One."), first, user("Two.")];
  // Counting tokens loads a session, and records nothing.
  const count = () =>
    fetch(`${gateway.base_url}/messages/count_tokens`, {
      method: "POST",
      body: JSON.stringify({ messages: [user("x")] }),
    });
  await vi.waitFor(async () => expect((await count()).ok && loads.mock.calls.length).toBeGreaterThan(1), {
    timeout: 20_000,
    interval: 300,
  });

  await gateway.chat(messages);
  expect(await refusal(gateway.request(messages))).toEqual([400, "this session has used its budget of 2 turns"]);
  expect((await gateway.finish()).rows).toMatchObject([{ num_turns: 2 }]);
});

test("a session with a call under way stays in memory, and past the limit another is refused until it ends", async () => {
  const { waiting, policy } = heldPolicy();
  const gateway = await startSession({ limits: { live: 1, idleMs: 4 }, policy });
  const other = await gateway.session();
  const pending = gateway.chat([user("One.")]);
  await eventually(() => expect(waiting).toHaveLength(1));
  expect(await refusal(other.request([user("Two.")]))).toEqual([
    503,
    "1 sessions have a call under way, which is the limit",
  ]);
  waiting.pop()();
  await pending;

  const later = other.chat([user("Two.")]);
  await eventually(() => waiting.pop()());
  expect(await later).toMatchObject({ content: "Hello." });
  expect((await gateway.finish()).rows).toHaveLength(1);
});

test("a session's calls are limited at once and in all, and neither refusal is a fault of ours", async () => {
  const { waiting, policy } = heldPolicy();
  const gateway = await startSession({ limits: { callsAtOnce: 2, turns: 2 }, policy });
  const pending = ["One.", "Two."].map((text) => gateway.chat([user(text)]));
  await eventually(() => expect(waiting).toHaveLength(2));
  const third = () => refusal(gateway.request([user("Three.")]));
  expect(await third()).toEqual([400, "this session has 2 calls under way, which is the limit"]);
  for (const answer of waiting) answer();
  await Promise.all(pending);
  expect(await third()).toEqual([400, "this session has used its budget of 2 turns"]);
  expect((await gateway.status()).faults).toEqual([]);
});

test("a call that its client dropped counts against that limit until its reply has ended", async () => {
  const { waiting, policy } = heldPolicy();
  const gateway = await startSession({ limits: { callsAtOnce: 1 }, policy });
  const client = new AbortController();
  const dropped = gateway.request([user("One.")], { signal: client.signal });
  await eventually(() => expect(waiting).toHaveLength(1));
  client.abort();
  await expect(dropped).rejects.toThrow();
  await gateway.status();
  expect((await gateway.request([user("Two.")])).status).toBe(400);
  waiting[0]();
  await eventually(async () => expect((await gateway.status()).usage.turns).toBe(1));
  expect((await gateway.chat([user("One.")])).content).toBe("Hello.");
});

test("a body that announces too many bytes is refused before they are sent", async () => {
  const gateway = await startSession();
  const sending = request(`${gateway.base_url}/chat/completions`, {
    method: "POST",
    headers: { "content-length": MAX_BODY_BYTES + 1 },
  });
  sending.on("error", () => undefined).write("{");
  const [response] = await once(sending, "response");
  sending.destroy();
  expect(response.statusCode).toBe(413);
});
