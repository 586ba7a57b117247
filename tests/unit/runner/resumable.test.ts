import { once } from "node:events";
import { Duplex } from "node:stream";
import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { ResumableStream } from "../../../sidecar/link/resumable.js";

function end() {
  const stream = Object.assign(new ResumableStream(60_000), { got: [] });
  onTestFinished(() => void stream.destroy());
  return stream.on("data", (chunk) => stream.got.push(chunk));
}

/** A connection that moves only the bytes that `carry` is told to. The rest are lost with it. */
function connect(ends) {
  const wires = [Buffer.alloc(0), Buffer.alloc(0)];
  const write = (side) => (chunk, _, done) => {
    wires[side] = Buffer.concat([wires[side], chunk]);
    done();
  };
  const transports = [0, 1].map((side) => new Duplex({ read() {}, write: write(side) }));
  for (const side of [0, 1]) ends[side].attach(transports[side]);
  return async function carry(side, count) {
    const moved = wires[side].subarray(0, count);
    wires[side] = wires[side].subarray(count);
    if (moved.length > 0) transports[1 - side].push(moved);
    await setImmediate();
  };
}

test("each side gets the other's bytes once and in order, wherever connections are cut", async () => {
  const step = fc.record({
    action: fc.constantFrom("write", "carry", "carry", "cut"),
    side: fc.nat(1),
    count: fc.oneof(fc.nat(30), fc.nat(200_000)),
  });
  const property = fc.asyncProperty(fc.array(step, { minLength: 20, maxLength: 60 }), async (steps) => {
    const [ends, sent] = [
      [end(), end()],
      [[], []],
    ];
    let carry = connect(ends);
    for (const [at, { action, side, count }] of steps.entries()) {
      if (action === "cut") carry = connect(ends);
      else if (action === "carry") await carry(side, count);
      else ends[side].write(sent[side][sent[side].push(Buffer.alloc(count, `${at}.-`)) - 1]);
    }
    for (const side of [0, 1, 0, 1]) await carry(side, Infinity);
    for (const side of [0, 1]) expect(Buffer.concat(ends[1 - side].got).equals(Buffer.concat(sent[side]))).toBe(true);
  });
  await fc.assert(property, { seed: 6, numRuns: 100 });
});

test("a writer is held while too much is unconfirmed", async () => {
  const ends = [end(), end()];
  const carry = connect(ends);
  let written = false;
  ends[0].write(Buffer.alloc(17 * 2 ** 20), () => {
    written = true;
  });
  await carry(0, Infinity);
  expect(written).toBe(false);
  for (const side of [1, 0, 1]) await carry(side, Infinity);
  expect(written).toBe(true);
});

test("an end that has started again is not taken for the old one", async () => {
  const [host, first] = [end(), end()];
  const carry = connect([host, first]);
  host.write(Buffer.alloc(2 ** 21));
  for (const side of [0, 1, 0, 1]) await carry(side, Infinity);
  const failed = once(host, "error");
  await connect([host, end()])(1, Infinity);
  expect((await failed)[0].message).toContain("started again");
});
