import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { versionRange } from "../../../common/api.js";
import { alignKept } from "../../../gateway/engines/llamacpp.js";
import { Sample } from "../../../gateway/engines/sample.js";
import { Weights } from "../../../gateway/policy/weights.js";
import { promptDigest } from "../../../gateway/turn/digests.js";
import { ReplyStream } from "../../../gateway/turn/reply-stream.js";

const never = new AbortController().signal;

describe("a sample", () => {
  const request = { promptIds: Uint32Array.of(1, 2), stopIds: [9], sampling: { max_tokens: 8 } };
  const batch = (ids, more) => ({ ids, logprobs: ids.map((id) => -id), ...more });
  const resultOf = (sample) => sample.resultOf(Promise.resolve("stop"), never);

  test("is carried on only from its own prompt and tokens, and keeps the first prompt's digest", async () => {
    const sample = new Sample(request);
    sample.notePrompt(promptDigest("[1,2]"));
    sample.push(batch([3, 4]));
    const rest = sample.remainderOf(request);
    expect(rest).toMatchObject({ promptIds: Uint32Array.of(1, 2, 3, 4), sampling: { max_tokens: 6 } });
    // A pool asks again, of a request that is a remainder already.
    expect(sample.remainderOf(rest)).toEqual(rest);
    expect(() => sample.notePrompt(promptDigest("[1,2,3]"))).toThrow("continued from another prompt");
    sample.notePrompt(promptDigest("[1,2,3,4]"));
    expect((await resultOf(sample)).promptDigest).toBe(promptDigest("[1,2]"));
  });

  test("takes an engine's own version before the gateway's, and joins runs only within one resume", async () => {
    const sample = new Sample(request);
    for (const [resumes, batches] of [
      [0, [batch([3]), batch([], { version: "none sampled" }), batch([4])]],
      [0, [batch([5]), batch([6], { version: null }), batch([7], { version: "own" })]],
      [1, [batch([8], { version: "own" })]],
    ]) {
      for (const each of batches) sample.push(each);
      sample.noteWeights("assumed", resumes);
    }
    expect((await resultOf(sample)).sampled.versions).toEqual([
      { tokens: 3, version: "assumed", resumes: 0 },
      { tokens: 1, version: null, resumes: 0 },
      { tokens: 1, version: "own", resumes: 0 },
      { tokens: 1, version: "own", resumes: 1 },
    ]);
  });

  test("refuses a further array that does not have an entry for each token", async () => {
    const sample = new Sample(request);
    expect(() => sample.push(batch([3, 4], { routes: ["a"] }))).toThrow("2 ids with 1 routes");
    sample.push(batch([3]));
    sample.push(batch([4], { routes: ["b"] }));
    await expect(resultOf(sample)).rejects.toThrow("2 ids with 1 routes");
  });
});

describe("a reply's stream", () => {
  const text = (each) => ({ type: "text", text: each });
  async function readAll(stream, leave = never) {
    const all = [];
    for await (const deltas of stream.text(leave)) all.push(...deltas);
    return all;
  }

  test("gives early and late readers all that was written, even when the reply then fails", async () => {
    const stream = new ReplyStream();
    const early = readAll(stream);
    stream.write(text("a"));
    await new Promise(setImmediate);
    stream.write(text("b"));
    stream.fail(new Error("the engine died"));
    for (const reader of [early, readAll(stream)]) expect(await reader).toEqual([text("a"), text("b")]);
    await expect(stream.stored(never)).rejects.toThrow("the engine died");
  });

  test("lets one reader leave, and goes on for the others", async () => {
    const [stream, client] = [new ReplyStream(), new AbortController()];
    const [leaving, staying] = [readAll(stream, client.signal), readAll(stream)];
    client.abort(new Error("gone"));
    await expect(leaving).rejects.toThrow("gone");
    stream.write(text("a"));
    stream.end({ index: 0 });
    expect([await staying, await stream.stored(never)]).toEqual([[text("a")], { index: 0 }]);
  });
});

test("a logprob of llama.cpp is never given to another position than its own", () => {
  fc.assert(
    fc.property(fc.array(fc.record({ id: fc.nat(2), kept: fc.boolean() })), (tokens) => {
      const kept = tokens.filter((token) => token.kept);
      const places = alignKept(
        tokens.map(({ id }) => id),
        kept.map(({ id }) => id),
      );
      for (const [at, place] of places.entries()) if (place !== undefined) expect(kept[place]).toBe(tokens[at]);
    }),
    { numRuns: 2000 },
  );
  expect(alignKept([5, 7, 7, 8, 9], [5, 7, 9])).toEqual([0, undefined, undefined, undefined, 2]);
});

test("versions that are numbers compare by value, and names by when they sampled", () => {
  const rangeOf = (...versions) => Object.values(versionRange(versions.map((version) => ({ version }))));
  expect([rangeOf(10, 9), rangeOf("z", 1, "a"), rangeOf(0), rangeOf()]).toEqual([
    [9, 10],
    ["z", "a"],
    [0, 0],
    [null, null],
  ]);
});

test("a call that is cancelled during a pause leaves memory before the resume", async () => {
  const weights = new Weights({ weights() {}, setWeights() {} }, "fingerprint");
  await weights.pause();
  async function cancelledCall() {
    const [controller, reason] = [new AbortController(), {}];
    const waiting = weights.runUnpaused(controller.signal, expect.fail).catch((error) => error === reason);
    controller.abort(reason);
    expect(await waiting).toBe(true);
    return new WeakRef(reason);
  }
  const held = await cancelledCall();
  await new Promise(setImmediate);
  setFlagsFromString("--expose-gc");
  runInNewContext("gc")();
  expect([held.deref(), weights.status.paused]).toEqual([undefined, true]);
});
