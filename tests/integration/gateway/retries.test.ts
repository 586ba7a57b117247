import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { chatCompletions } from "../../../gateway/dialects/chat/chat.js";
import { gate } from "../../support/engine.js";
import { admin, assistant, eventsOf, ok, post, results, startSession, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";

/** A session whose first request was dropped by its client while the engine was held after two tokens. */
async function afterDrop(options, text = "the first reply") {
  const gateway = await startSession(options);
  const held = gate();
  const client = new AbortController();
  gateway.script({ text, hold: held, holdAt: 2 }, "a second reply");
  const dropped = gateway.request([user("go")], { signal: client.signal });
  await expect.poll(() => gateway.calls.length).toBe(1);
  client.abort();
  await expect(dropped).rejects.toThrow();
  // By the time that a later request is answered, the gateway has seen the first one's socket close.
  await gateway.status();
  const stored = async () => {
    held.open();
    await expect.poll(async () => (await gateway.status()).usage.turns).toBe(1);
  };
  return { ...gateway, held, stored };
}

describe("fault 21: a reply that was never delivered", () => {
  test("is replayed to its retry, once", async () => {
    const { stored, chat, finish } = await afterDrop();
    await stored();
    expect((await chat([user("go")])).content).toBe("the first reply");
    expect((await chat([user("go")])).content).toBe("a second reply");
    expect(await finish()).toMatchObject({ trained: [0, 1], excluded: [] });
  });

  test("is joined while it still runs, and a stream gets what it missed", async () => {
    const { held, request, calls, finish } = await afterDrop();
    const retry = await request([user("go")], { stream: true });
    held.open();
    expect(
      eventsOf(await retry.text())
        .map(({ choices }) => choices[0].delta.content ?? "")
        .join(""),
    ).toBe("the first reply");
    expect(calls).toHaveLength(1);
    expect((await finish()).trained).toEqual([0]);
  });

  test("is left untrained, with the reason, when the agent moves on", async () => {
    const { stored, chat, finish } = await afterDrop();
    await stored();
    await chat([user("something else")]);
    expect(await finish()).toMatchObject({
      rows: [{ branch_reason: null }],
      trained: [1],
      excluded: [{ reason: "undelivered", tokens: 16 }],
    });
  });

  test("is not replayed to a call with other options, and a fork that its replay makes has a reason", async () => {
    const { stored, chat, finish } = await afterDrop();
    await stored();
    expect((await chat([user("go")], { max_tokens: 500 })).content).toBe("a second reply");
    expect((await chat([user("go")])).content).toBe("the first reply");
    expect(await finish()).toMatchObject({
      rows: [{ branch_reason: null }, { branch_reason: "resampled" }],
      trained: [0, 1],
    });
  });

  test("includes one whose socket broke while it was being written", async () => {
    const { script, base_url: base, status, finish } = await startSession();
    script("stored");
    // The reply repeats the model's name, which makes it too large for the socket's buffers.
    const client = httpRequest(`${base}/chat/completions`, { method: "POST" }).on("error", () => {});
    await once(client.end(JSON.stringify({ model: "m".repeat(30_000_000), messages: [user("go")] })), "response");
    client.destroy();
    await status();
    expect(await finish()).toMatchObject({ rows: [], excluded: [{ reason: "undelivered" }] });
  });

  test("counts as delivered once its call id is echoed, even under an edited history", async () => {
    const { stored, chat, finish, store, session_id: id } = await afterDrop({}, bash("ls"));
    await stored();
    const echo = {
      role: "assistant",
      tool_calls: [{ id: store.turns(id)[0].reply.toolCalls[0].id, function: { name: "bash", arguments: "{}" } }],
    };
    await chat([user("a summary"), echo, ...results(echo)]);
    expect((await finish()).trained).toEqual([0, 1]);
  });

  test("counts as delivered once it is echoed", async () => {
    const { stored, chat, finish } = await afterDrop();
    await stored();
    await chat([user("go"), assistant("the first reply"), user("more")]);
    expect(await finish()).toMatchObject({ rows: [{}], trained: [0, 1] });
  });
});

describe("fault 22: an equal body alone is not a retry", () => {
  test("after a delivered reply it samples afresh, whatever its headers say", async () => {
    const { script, chat, finish } = await startSession();
    script("one", "two", "three");
    const contents = [];
    for (const count of ["0", "0", "1"])
      contents.push((await chat([user("go")], { headers: { "x-stainless-retry-count": count } })).content);
    expect(contents).toEqual(["one", "two", "three"]);
    expect((await finish()).trained).toEqual([0, 1, 2]);
  });

  test("while the first client still waits, it is a second sample", async () => {
    const { script, chat, calls, finish } = await startSession();
    const held = gate();
    script({ text: "one", hold: held }, { text: "two", hold: held });
    const both = Promise.all([chat([user("go")]), chat([user("go")])]);
    await expect.poll(() => calls.length).toBe(2);
    held.open();
    await both;
    expect((await finish()).trained).toEqual([0, 1]);
  });
});

describe("fault 23: one live generation for each logical request", () => {
  test.each([{ "x-stainless-retry-count": "1" }, { "idempotency-key": "k" }])(
    "a retry marked %j joins though the first socket is open",
    async (headers) => {
      const { script, request, calls, finish } = await startSession();
      const held = gate();
      script({ text: "slow", hold: held, holdAt: 1 });
      const attempts = [];
      for (let tries = 0; tries < 3; tries++) attempts.push(await request([user("go")], { stream: true, headers }));
      held.open();
      for (const attempt of attempts) expect(await attempt.text()).toContain("[DONE]");
      expect(calls).toHaveLength(1);
      expect((await finish()).trained).toEqual([0]);
    },
  );

  test("with no retry in the reattach window, the engine is released and the tokens are accounted for", async () => {
    const { calls, finish } = await afterDrop({ reattachMs: 200 });
    await expect.poll(() => calls[0].dropped, { timeout: 10_000 }).toBe(true);
    expect(await finish()).toMatchObject({ rows: [], faults: [], excluded: [{ reason: "cancelled", tokens: 2 }] });
  });

  test("a retry that has joined outlasts the reattach window", async () => {
    const { held, request } = await afterDrop({ reattachMs: 1000 });
    const retry = await request([user("go")], { stream: true });
    await sleep(1200);
    held.open();
    expect(await retry.text()).toContain("[DONE]");
  });

  test("the retry of a failed call does not take an equal call's sample", async () => {
    const { script, request, chat } = await startSession();
    script({ text: "theirs", hold: gate(), holdAt: 1 }, { status: 500 }, "mine");
    await request([user("go")], { stream: true });
    await request([user("go")]);
    expect((await chat([user("go")], { headers: { "x-stainless-retry-count": "1" } })).content).toBe("mine");
  });

  test("finalize cancels a generation, and its caller gets 409", async () => {
    const { script, request, calls, finish } = await startSession();
    script({ text: "never", hold: gate() });
    const waiting = request([user("go")]);
    await expect.poll(() => calls.length).toBe(1);
    expect((await finish()).rows).toEqual([]);
    expect((await waiting).status).toBe(409);
    await expect.poll(() => calls[0].dropped).toBe(true);
  });
});

describe("fault 24: the engine's deadline is ours, not a library's default", () => {
  test.each(["holdHeaders", "hold"])(
    "silence (%s) past it fails the call, and silence within it does not",
    async (where) => {
      const impatient = await startSession({ timeoutMs: 100 });
      impatient.script({ text: "late", [where]: gate() });
      const { error } = await (await impatient.request([user("go")])).json();
      expect(error).toMatchObject({ code: "engine_failed", message: expect.stringMatching(/timeout/i) });

      const patient = await startSession({ timeoutMs: 1_200_000 });
      patient.script({ text: "late", [where]: sleep(1500) });
      expect((await patient.chat([user("go")])).content).toBe("late");
    },
  );
});

describe("fault 25: control calls", () => {
  test("the server offers to keep a socket far longer than client pools do", async () => {
    const { url } = await startSession();
    const offer = (await fetch(`${url}/health`)).headers.get("keep-alive");
    expect(Number(offer.match(/timeout=(\d+)/)[1])).toBeGreaterThan(600);
  });

  test("create, reward, finalize and fetch are safe to repeat", async () => {
    const { url, chat, reward_info_url: rewardUrl, finalize, status } = await startSession();
    const create = (spec) => post(`${url}/sessions`, spec, { ...admin, "idempotency-key": "once" });
    expect(await ok(create({}))).toEqual(await ok(create({})));
    expect((await create({ sampling: { temperature: 0 } })).status).toBe(400);

    await chat([user("go")]);
    const reward = (value) => post(rewardUrl, { reward_info: { reward: value, note: "kept" } });
    for (const value of [0, 1, 1]) await ok(reward(value));
    const first = await finalize();
    expect(first).toMatchObject({ reward: 1, reward_info: { note: "kept" } });
    await ok(reward(1));
    expect((await reward(0)).status).toBe(409);
    expect(await finalize()).toEqual(first);
    expect(await status()).toMatchObject({ state: "finalized", reward: 1, usage: { turns: 1 } });
  });
});

test("giving up on a silent engine is the engine's fault, until a retry gets the reply", async () => {
  expect((await (await afterDrop()).status()).faults).toEqual([]);
  const { status, stored, chat } = await afterDrop({ stallMs: 0 });
  await stored();
  expect((await status()).faults).toMatchObject([{ code: "engine_failed", recovered: false }]);
  await chat([user("go")]);
  expect((await status()).faults).toMatchObject([{ recovered: true }]);
});

test.each([
  ["has ended", () => "heard"],
  ["still runs", () => ({ text: "heard", hold: gate(), holdAt: 2 })],
])("an engine is not silent while it answers another call of the session, which %s", async (_, other) => {
  const { script, request, calls, status } = await startSession({ stallMs: 1500 });
  const client = new AbortController();
  script({ text: "queued", hold: gate() }, other());
  const dropped = request([user("go")], { signal: client.signal });
  await expect.poll(() => calls.length).toBe(1);
  await sleep(1500);
  await request([user("another")], { stream: true });
  client.abort();
  await expect(dropped).rejects.toThrow();
  await status();
  expect((await status()).faults).toEqual([]);
});

test.each([false, true])("a stored reply that cannot be written is not delivered (stream: %s)", async (stream) => {
  const { script, request, chat, finish, calls, store, alarms, session_id: id } = await startSession();
  const { read } = chatCompletions;
  const spy = vi.spyOn(chatCompletions, "read").mockImplementationOnce((...args) => {
    const lowered = read(...args);
    const broken = () => {
      throw new RangeError("Invalid string length");
    };
    return { ...lowered, whole: broken, stream: lowered.stream && { ...lowered.stream, close: broken } };
  });
  onTestFinished(() => spy.mockRestore());
  script("the only reply");
  const response = await request([user("go")], { stream });
  expect([response.status, await response.text()]).toEqual([
    stream ? 200 : 500,
    expect.stringMatching("gateway_failed"),
  ]);
  expect(store.turns(id)).toMatchObject([{ delivery: null }]);
  expect(alarms).toEqual(["a reply could not be written: Invalid string length"]);

  expect((await chat([user("go")])).content).toBe("the only reply");
  expect([(await finish()).trained, calls.length]).toEqual([[0], 1]);
});

test("a call that a shutdown cut is on the record as our fault", async () => {
  const { script, request, close, folder, session_id: id } = await startSession();
  script({ text: "cut", hold: gate(), holdAt: 1 });
  await request([user("go")], { stream: true });
  await close();
  expect((await startSession({ folder })).store.faults(id)).toMatchObject([
    { code: "gateway_failed", recovered: false },
  ]);
});
