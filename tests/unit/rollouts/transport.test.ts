import { Writable } from "node:stream";
import { finished } from "node:stream/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Slices } from "../../../common/async.js";
import { ENCODINGS, JSON_TYPE, MSGPACK_TYPE, readMessagePack } from "../../../common/http/encodings.js";
import { sizeOf, withStoredData } from "../../../common/stored-bytes.js";
import { packGroup } from "../../../src/rollouts/delivery.js";
import { Held } from "../../../src/rollouts/held.js";
import { selectRows } from "../../../src/rollouts/select-row.js";
import { sendPieces } from "../../../src/rollouts/send.js";

const viaJson = (value) => JSON.parse(JSON.stringify(value));

test("both forms hold the same values, however they are put together", () => {
  const value = fc.anything({ key: fc.string().filter((key) => key !== "__proto__"), stringUnit: "grapheme" });
  const property = fc.property(value, fc.array(value), (first, items) => {
    const [json, binary] = [JSON_TYPE, MSGPACK_TYPE].map((type) => {
      const { encode, merge, list } = ENCODINGS[type];
      const listed = items.map((item) => merge(encode({ a: [item] }), encode({ b: 1 })));
      return Buffer.concat(merge(encode({ first, second: 2 }), list("items", listed)));
    });
    const whole = viaJson({ first, second: 2, items: items.map((item) => ({ a: [item], b: 1 })) });
    expect([JSON.parse(json), readMessagePack(binary)]).toEqual([whole, whole]);
  });
  fc.assert(property, { seed: 3, numRuns: 300 });
});

test.each([
  [1.7000000001234568e18, 0xcf, 1700000000123456800n],
  [-(2 ** 60), 0xd3, -1152921504606847000n],
])("the large whole number %d is in MessagePack the integer that JSON spells", (version, kind, spelled) => {
  expect(JSON.stringify(version)).toBe(String(spelled));
  for (const value of [{ version }, { versions: [version] }]) {
    const bytes = Buffer.concat(ENCODINGS[MSGPACK_TYPE].encode(value));
    expect([bytes.at(-9), bytes.readBigInt64BE(bytes.length - 8)]).toEqual([kind, spelled]);
    expect(readMessagePack(bytes)).toEqual(value);
  }
});

test("half a surrogate pair is valid UTF-8 in MessagePack", () => {
  expect(readMessagePack(Buffer.concat(ENCODINGS[MSGPACK_TYPE].encode({ "\ud800": "a\udc00" })))).toEqual({
    "\ufffd": "a\ufffd",
  });
});

const rowOf = (fields) => ({
  ...{ prompt_ids: [1, 2], response_ids: [3, 4, 5], response_mask: [0, 0, 1], response_logprobs: [0, 0, -1] },
  version_spans: [{ start: 2, end: 3, version: 1 }],
  ...fields,
});

test("16 episodes of 128k tokens and 61 layers of 8 are packed with no route read, and JSON points to MessagePack", () => {
  const size = 2 * 128_000 * 61 * 8;
  const spec = { rows: "all", maxStaleness: null, metadata: {}, task: { id: "t" } };
  const pack = (type, end, read) => {
    const episodes = Array.from({ length: 16 }, (_, at) => {
      const routes = withStoredData({ dtype: "uint16" }, { parts: [{ blob: `${at}`, start: 0, end }], read });
      const session = { trajectories: [rowOf({ routed_experts: routes })] };
      return { attempt: { episodeId: `e${at}`, reward: 1 }, session, staleness: 0 };
    });
    return packGroup({ group: { id: "g", spec }, refusal: null, type }, episodes);
  };
  const binary = pack(MSGPACK_TYPE, size, expect.unreachable);
  expect(binary.error).toBeNull();
  expect(sizeOf(binary.chunks.filter((piece) => !(piece instanceof Uint8Array)))).toBe(16 * size);
  expect(pack(JSON_TYPE, 4 * size, expect.unreachable).error).toContain(`Accept: ${MSGPACK_TYPE}`);
});

test.each([100, 50])("a slow reader of %i pieces in 100 gets them whole, and few more are read", async (wanted) => {
  const sizes = Array.from({ length: 100 }, (_, at) => (at % 5 ? (at % 7) * 400_000 + 1 : 9));
  const pieces = sizes.map((end, at) => (at % 5 ? { blob: at, start: 0, end } : Buffer.alloc(end, at)));
  const [got, rooms] = [[], new Set()];
  let [furthest, lead] = [0, 0];
  async function read(parts, room) {
    furthest = parts.at(-1).blob;
    lead = Math.max(lead, furthest - (got.at(-1)?.at(-1) ?? 0));
    rooms.add(room);
    const bytes = Buffer.concat(parts.map(({ blob, start, end }) => Buffer.alloc(end - start, blob)));
    return Buffer.from(room, 0, bytes.copy(Buffer.from(room)));
  }
  const out = new Writable({
    // It copies late, which shows a buffer that is used again too soon.
    write: (chunk, _, done) =>
      setImmediate(() => {
        got.push(Buffer.from(chunk));
        if (chunk.at(-1) >= wanted) out.destroy();
        else done();
      }),
  });
  await sendPieces(out, pieces, read);
  await finished(out).catch(() => undefined);
  const due = Buffer.concat(sizes.slice(0, wanted + 1).map((size, at) => Buffer.alloc(size, at)));
  expect(Buffer.concat(got).equals(due)).toBe(true);
  expect(Math.max(lead, furthest - wanted, rooms.size)).toBeLessThan(10);
});

test("a reader that takes all at once gets little in each turn of the event loop", async () => {
  const chunks = [Buffer.alloc(5e6, 1), ...Array.from({ length: 100 }, (_, at) => Buffer.alloc(50_000, at))];
  const [got, inTurns] = [[], [0]];
  const out = new Writable({
    write(chunk, _, done) {
      got.push(chunk);
      inTurns[0] += chunk.length;
      done();
    },
  });
  const count = () => out.writableEnded || (inTurns.unshift(0) && setImmediate(count));
  setImmediate(count);
  await sendPieces(out, chunks, expect.unreachable);
  expect(Buffer.concat(got).equals(Buffer.concat(chunks))).toBe(true);
  expect(Math.max(...inTurns)).toBeLessThan(2 * Slices.BYTES);
});

test("a large group passes between threads as one part, and comes whole with each blob read once", async () => {
  const sizes = [1, 0, 5e6, ...Array(900).fill(5001), 3e6, 7];
  const bytesOf = (at) => Buffer.alloc(sizes[at], `${at},`);
  const pieces = sizes.map((end, at) => (at % 2 ? { blob: at, start: 0, end } : bytesOf(at)));
  const reads = [];
  const held = new Held((at) => reads.push(at) && bytesOf(at));
  const [small, large, last] = [[Buffer.of(9)], pieces, pieces.slice(-2)].map((each) => held.keep(each));
  expect([small, large]).toEqual([[Buffer.of(9)], [{ blob: expect.any(String), start: 0, end: sizeOf(pieces) }]]);

  const got = [];
  const out = new Writable({ write: (chunk, _, done) => got.push(Buffer.from(chunk)) && done() });
  await sendPieces(out, [...small, ...large, ...last], async (parts, room) => held.read(parts, room));
  const due = sizes.map((_, at) => bytesOf(at));
  expect(Buffer.concat(got).equals(Buffer.concat([...small, ...due, ...due.slice(-2)]))).toBe(true);
  expect(reads).toHaveLength((sizes.length - 1) / 2 + 1);
  held.release([large[0].blob]);
  expect(() => held.read(large, new ArrayBuffer(0))).toThrow("let go of");
});

const routesOf = (dtype, ...blobs) => {
  const parts = blobs.map((blob) => ({
    blob: `${dtype}:${blob}`,
    start: 0,
    end: (dtype === "uint8" ? 1 : 2) * blob.length,
  }));
  const read = (name) => {
    const [type, values] = name.split(":");
    return new Uint8Array((type === "uint8" ? Uint8Array : Uint16Array).from(values.split(",")).buffer);
  };
  return withStoredData({ dtype, shape: [4, 1, 1] }, { parts, read });
};
const dropped = (fields) =>
  rowOf({
    ...{ response_ids: [3, 4, 6], response_mask: [1, 1, 0], response_logprobs: [-2, -3, 0] },
    version_spans: [{ start: 0, end: 2, version: 0 }],
    ...fields,
  });
const kept = (...rows) => [...selectRows(rows, "main").values()][0];

test.each([
  ["uint8", [1, 12, 13, 4]],
  ["uint16", [1, 0, 12, 0, 13, 0, 4, 0]],
])("a row that takes over a turn takes its %s routes and its replica too", (dtype, bytes) => {
  const row = kept(
    dropped({
      routed_experts: routesOf(dtype, [11, 12], [13, 14]),
      replica_spans: [{ start: 0, end: 2, replica: "a" }],
    }),
    rowOf({ routed_experts: routesOf("uint8", [1, 2, 3, 4]), replica_spans: [{ start: 2, end: 3, replica: "b" }] }),
  );
  expect([row.response_mask, row.routed_experts.dtype, [...row.routed_experts.data]]).toEqual([
    [1, 1, 1],
    dtype,
    bytes,
  ]);
  expect(row.replica_spans.map(Object.values)).toEqual([
    [0, 2, "a"],
    [2, 3, "b"],
  ]);
});

test("a row takes over no turn that saw another image under the same ids", () => {
  const showing = (digest) => ({ images: [{ digest, start: 0, end: 1 }] });
  expect(kept(dropped(showing("a")), rowOf(showing("a"))).response_mask).toEqual([1, 1, 1]);
  expect(kept(dropped(showing("a")), rowOf(showing("b"))).response_mask).toEqual([0, 0, 1]);
});
