import { describe, expect, test, vi } from "vitest";
import { auditRows } from "../../../gateway/tree/audit.js";
import { gate } from "../../support/engine.js";
import { eventsOf, startSession, user } from "../../support/gateway.js";
import { END, spelled } from "../../support/model.js";

describe("fault 28: the session's sampling wins", () => {
  test("unset values are neutral and sent in full, whatever the agent asks", async () => {
    const { chat, calls, status, finish } = await startSession();
    await chat([user("a")], { temperature: 0, top_p: 0.5, presence_penalty: 2, seed: 7 });
    await chat([user("b")]);
    for (const { body } of calls) {
      expect(body).toMatchObject({
        model: "served",
        temperature: 1,
        top_p: 1,
        top_k: -1,
        min_p: 0,
        repetition_penalty: 1,
        presence_penalty: 0,
        frequency_penalty: 0,
      });
      expect(body.stop_token_ids).toContain(END);
      expect(body.seed).not.toBe(7);
    }
    const overridden = (await status()).warnings.filter(({ code }) => code === "sampling_overridden");
    expect(overridden.map(({ detail }) => detail).sort()).toEqual(["presence_penalty", "seed", "temperature", "top_p"]);
    expect((await finish()).rows[0]).toMatchObject({
      sampling: { temperature: 1, top_p: 1, top_k: -1, max_tokens: null },
      logprobs_mode: "raw_logprobs",
    });
  });

  test("max_tokens is the least of the session's and the agent's", async () => {
    const sampling = { temperature: 0.6, top_p: 0.9, top_k: 20, max_tokens: 50 };
    const { chat, calls, finish } = await startSession({ spec: { sampling } });
    for (const asked of [{}, { max_tokens: 900 }, { max_tokens: 5 }, { max_completion_tokens: 3 }])
      await chat([user("a")], asked);
    expect(calls.map(({ body }) => body.max_tokens)).toEqual([50, 50, 5, 3]);
    expect(calls[0].body).toMatchObject(sampling);
    expect((await finish()).rows[0].sampling).toEqual(sampling);
  });
});

describe("fault 30: nothing is made up", () => {
  const second = (events) => events[1].choices[0];
  const logprob = (value) => (events) => second(events).logprobs.token_logprobs.splice(0, 1, value);
  const faults = {
    "one logprob too few": (events) => second(events).logprobs.token_logprobs.pop(),
    "no logprobs": (events) => delete second(events).logprobs,
    "a null logprob": logprob(null),
    "a NaN logprob": (events) => events.splice(1, 1, JSON.stringify(events[1]).replace(/-[\d.e-]+/, "NaN")),
    "a floored logprob": logprob(-9999),
    "a logit": logprob(3.5),
    "an id that is no id": (events) => second(events).token_ids.splice(0, 1, 1.5),
    "text without ids": (events) => Object.assign(second(events), { text: "x", token_ids: null, logprobs: null }),
    "a lost event": (events) => events.splice(1, 1),
    "another prompt echoed": (events) =>
      Object.assign(events[0].choices[0], { prompt_token_ids: [1, ...events[0].choices[0].prompt_token_ids] }),
    "an unknown ending": (events) => Object.assign(events.at(-2).choices[0], { finish_reason: "error" }),
    "a stream cut short": (events) => events.splice(3),
    "an error event": (events) => events.splice(3, 99, { error: { message: "out of memory" } }),
  };

  test.each(Object.entries(faults))("%s fails the call, raises an alarm and trains nothing", async (_, tamper) => {
    const { script, request, alarms, finish } = await startSession();
    script({ text: "ten tokens", tamper });
    const response = await request([user("go")]);
    expect([response.status, (await response.json()).error.code]).toEqual([502, "engine_failed"]);
    expect(alarms).toHaveLength(1);
    expect(await finish()).toMatchObject({ rows: [], faults: [{ code: "engine_failed", recovered: false }] });
  });

  test("in a stream, the fault is an error event with no finish", async () => {
    const { script, request, finish } = await startSession();
    script({ text: "ten tokens", tamper: logprob(null) });
    const text = await (await request([user("go")], { stream: true })).text();
    expect(eventsOf(text).at(-1).error.code).toBe("engine_failed");
    expect(text).not.toContain("[DONE]");
    expect(await finish()).toMatchObject({ rows: [], excluded: [{ reason: "engine_failed", tokens: 1 }] });
  });

  test("the client cannot switch capture off", async () => {
    const { chat, calls, finish } = await startSession();
    await chat([user("go")], { logprobs: false, top_logprobs: null, return_token_ids: false });
    expect(calls[0].body).toMatchObject({ logprobs: 0, return_token_ids: true });
    expect((await finish()).trained).toEqual([0]);
  });
});

test("a fault is recovered only by a later reply to the same history", async () => {
  const { script, request, chat, status } = await startSession();
  await chat([user("go")]);
  script({ status: 500 });
  await request([user("go")]);
  await chat([user("another")]);
  expect((await status()).faults).toMatchObject([{ recovered: false }]);
  await chat([user("go")]);
  expect((await status()).faults).toMatchObject([{ recovered: true }]);
});

test("a turn that cannot be stored is an error to the agent, and a retry is exact", async () => {
  const { store, request, chat, finish } = await startSession();
  vi.spyOn(store, "addTurn").mockImplementationOnce(() => {
    throw new Error("database or disk is full");
  });
  expect((await (await request([user("go")])).json()).error.code).toBe("gateway_failed");
  await chat([user("go")]);
  expect(await finish()).toMatchObject({ trained: [1], faults: [{ code: "gateway_failed", recovered: true }] });
});

test("a further per-token array goes from the engine to the store, and is cut with the ids", async () => {
  const generate = async (_request, sink) => {
    for (const text of ["ab", "c!d"]) {
      const ids = spelled(text);
      sink.push({ ids, logprobs: ids.map(() => -1), routes: [...text] });
    }
  };
  const client = { modelName: "own", contextLength: 4000, logprobsMode: () => "raw_logprobs", generate, close() {} };
  const { store, chat } = await startSession({ client });
  const addTurn = vi.spyOn(store, "addTurn");
  await chat([user("go")], { stop: "!" });
  expect(addTurn.mock.calls[0][1].sampled).toMatchObject({
    ids: Uint32Array.from(spelled("abc!")),
    routes: [..."abc!"],
    versions: [{ tokens: 4 }],
  });
});

describe("budgets", () => {
  const codeOf = async (pending) => (await (await pending).json()).error?.code;

  test("turns count calls that are still running", async () => {
    const { script, chat, request, calls } = await startSession({ spec: { limits: { turns: 2 } } });
    await chat([user("a")]);
    const held = gate();
    script({ text: "b", hold: held });
    const running = chat([user("b")]);
    await expect.poll(() => calls.length).toBe(2);
    expect(await codeOf(request([user("c")]))).toBe("budget_exhausted");
    held.open();
    expect((await running).content).toBe("b");
  });

  test("calls that run at once share the tokens", async () => {
    const {
      script,
      request,
      calls,
      finalize,
      store,
      session_id: id,
    } = await startSession({ spec: { limits: { tokens: 10 } } });
    const held = gate();
    for (const holdAt of [3, 3, 0]) script({ text: "a long enough reply", hold: held, holdAt });
    const started = [];
    for (const text of "ab") started.push(await request([user(text)], { stream: true }));
    const last = request([user("c")]);
    await expect.poll(() => calls.length).toBe(3);
    held.open();
    for (const response of started) expect(await response.text()).toContain('"finish_reason":"length"');
    expect(await codeOf(last)).toBe("budget_exhausted");

    const { trajectories } = await finalize();
    expect(trajectories.flatMap((row) => row.response_ids)).toHaveLength(10);
    expect(auditRows(trajectories, store.turns(id)).problems).toEqual([]);
  });

  test("tokens cap the last call, and refuse the next", async () => {
    const { chat, request, calls, status } = await startSession({ spec: { limits: { tokens: 15 } } });
    await chat([user("a")]);
    await chat([user("b")]);
    expect(await codeOf(request([user("c")]))).toBe("budget_exhausted");
    expect(calls.map(({ ids }) => ids.length)).toEqual([11, 4]);
    expect((await status()).usage.completion_tokens).toBe(15);
  });
});

test("an engine that stops without the end-of-turn token is noticed", async () => {
  const { script, chat, status } = await startSession();
  script({
    text: "ok",
    finish: "length",
    tamper: (events) => Object.assign(events.at(-2).choices[0], { finish_reason: "stop" }),
  });
  await chat([user("go")]);
  expect((await status()).warnings).toMatchObject([{ code: "stop_token_mismatch" }]);
});
