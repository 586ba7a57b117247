// Whatever bytes a link carries, only the contents of sound frames come out, and a bad one ends the connection.
import { Duplex } from "node:stream";
import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { ResumableStream } from "../../../sidecar/link/resumable.js";
import { fuzzing } from "../../support/fuzz.js";

const [ACK, DATA] = [0xa1, 0xd1];
function head(type, value) {
  const bytes = Buffer.alloc(7, type);
  bytes.writeUIntBE(value, 1, 6);
  return bytes;
}
const badFrame = fc.oneof(
  fc.tuple(
    fc.nat(255).filter((type) => type !== ACK && type !== DATA),
    fc.nat(),
  ),
  fc.tuple(fc.constant(DATA), fc.integer({ min: 2 ** 16 + 1, max: 2 ** 48 - 1 })),
  fc.tuple(fc.constant(ACK), fc.integer({ min: 1, max: 2 ** 48 - 1 })),
);
const bytes = fc.uint8Array({ maxLength: 40 });

test("frames", async () => {
  const cuts = fc.array(fc.nat(200), { maxLength: 6 });
  await fc.assert(
    fc.asyncProperty(fc.array(bytes, { maxLength: 4 }), badFrame, bytes, cuts, async (sound, bad, noise, places) => {
      const got = [];
      const stream = new ResumableStream(60_000).on("data", (chunk) => got.push(chunk)).on("error", () => {});
      const transport = new Duplex({ read() {}, write: (_chunk, _encoding, done) => done() });
      const ended = stream.attach(transport);
      await setImmediate();
      const frames = sound.flatMap((piece) => [head(DATA, piece.length), piece]);
      const wire = Buffer.concat([head(ACK, 0), ...frames, head(...bad), noise, head(DATA, 1), Buffer.of(1)]);
      const starts = [0, ...places.toSorted((a, b) => a - b)];
      for (const [at, start] of starts.entries()) transport.push(wire.subarray(start, starts[at + 1]));
      await ended;
      await setImmediate();
      expect(transport.destroyed).toBe(true);
      // A false count destroys the stream, and with it what was not yet read.
      const [all, read] = [Buffer.concat(sound), Buffer.concat(got)];
      expect(read).toEqual(bad[0] === ACK ? all.subarray(0, read.length) : all);
      stream.destroy();
    }),
    fuzzing(500),
  );
});
