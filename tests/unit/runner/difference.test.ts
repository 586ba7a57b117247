import fc from "fast-check";
import { expect, test } from "vitest";
import { digestOf } from "../../../common/digest.js";
import { Bodies, lengthAfter, MAX_STEPS, readDifference, writeDifference } from "../../../sidecar/link/difference.js";
import { Rope } from "../../../sidecar/link/rope.js";
import { findDifference } from "../../../sidecar/supervisor/find-difference.js";
import { damagedText, fuzzing } from "../../support/fuzz.js";

/** Text that repeats nothing, and is the same for the same seed. */
const textOf = (seed, length) =>
  Array.from({ length: Math.ceil(length / 32) }, (_, at) => digestOf([seed, at]))
    .join("")
    .slice(0, length);

/** Both ends of a link. `send` gives what crossed it, once the host has the same bytes. */
function link() {
  const [sandbox, host] = [new Bodies(), new Bodies()];
  let lastId = 0;
  function send(text) {
    const [id, body] = [String(++lastId), Buffer.from(text)];
    const found = findDifference(body, sandbox);
    sandbox.keep(id, new Rope([body]), found?.difference);
    const [written, added] = found ? [writeDifference(found.difference), Buffer.concat(found.added)] : ["", body];
    const difference = found && readDifference(written);
    const rope = found ? host.apply(difference, added) : new Rope([body]);
    expect(rope.bytes().equals(body)).toBe(true);
    host.keep(id, rope, difference);
    expect([...host.all.keys()]).toEqual([...sandbox.all.keys()]);
    return written.length + added.length;
  }
  return { send, host };
}

test("whatever is done to a body, the host gets the same bytes as if it were sent whole", () => {
  const piece = fc.oneof(
    fc.tuple(fc.nat(9), fc.nat(3000)).map(([seed, length]) => textOf(seed, length)),
    fc.tuple(fc.constantFrom("x", "ab", '"é"', "😀\n"), fc.nat(2000)).map(([unit, count]) => unit.repeat(count)),
  );
  const edit = fc.tuple(fc.noBias(fc.nat()), fc.constantFrom(0, 0, 1, 40, 700, 1e6), piece);
  const step = fc.tuple(fc.nat(2), fc.array(edit, { maxLength: 5 }));
  let [sent, whole] = [0, 0];
  fc.assert(
    fc.property(fc.array(step, { maxLength: 15 }), (steps) => {
      const { send } = link();
      const texts = [textOf("a", 5000), textOf("b", 900), "x".repeat(4000)];
      for (const [which, edits] of steps) {
        for (const [place, cut, added] of edits) {
          const at = place % (texts[which].length + 1);
          texts[which] = texts[which].slice(0, at) + added + texts[which].slice(at + cut);
        }
        sent += send(texts[which]);
        whole += Buffer.byteLength(texts[which]);
      }
    }),
    fuzzing(300),
  );
  expect(sent / whole).toBeLessThan(0.8);
});

const RESULT_BYTES = 2000;
const TOOLS = textOf("tools", 20_000);
const history = (turns, name = "main", shown = (text) => text) =>
  Array.from({ length: turns }, (_, at) => ({ content: shown(textOf([name, at], RESULT_BYTES), at, turns) }));

test.each([
  ["only adds to its history", (turn) => ({ messages: history(turn), tools: TOOLS })],
  [
    "moves a mark to its last message, and changes a line after its history",
    (turn) => ({
      messages: history(turn, "main", (text, at) => text + (at === turn - 1 ? "MARK" : "")),
      system: `${digestOf(turn)} ${textOf("system", 9000)}`,
      tools: TOOLS,
    }),
  ],
  ["begins and ends with something new", (turn) => [digestOf(turn), history(turn), TOOLS, textOf(turn, 300)]],
  [
    "hides all but its last five results",
    (turn) => ({ messages: history(turn, "main", (text, at) => (at < turn - 5 ? `gone ${at}` : text)), tools: TOOLS }),
  ],
  ["takes turns with two subagents", (turn) => ({ messages: history(Math.ceil(turn / 3), turn % 3), tools: TOOLS })],
])("an agent that %s sends little more than what is new", (_, bodyAt) => {
  const { send } = link();
  const sent = Array.from({ length: 30 }, (_, turn) => send(JSON.stringify(bodyAt(turn + 1))));
  expect(Math.max(...sent.slice(3))).toBeLessThan(1.3 * RESULT_BYTES);
});

test("a body with more edits than a difference has steps still arrives", () => {
  const { send } = link();
  const text = textOf("a", 200 * 4 * MAX_STEPS);
  send(text);
  expect(send(text.replace(/(.{199})./g, "$1!"))).toBeLessThan(text.length);
});

test("a difference that lies gives bytes that its sender could have sent whole, or nothing", () => {
  const base = Buffer.from(textOf("base", 2000));
  const SOUND = ["1:0+2000", "1:0+1000,10,1000+1000", "1:4,1999+1,6", "1:0+2000,0+2000,10"];
  let applied = 0;
  fc.assert(
    fc.property(
      damagedText(SOUND, ["+", ",", ":", "0", "-1", "9".repeat(9), "1e3", " ", "2"]),
      fc.constantFrom("", "0123456789", "0123456789x"),
      (text, added) => {
        const bodies = new Bodies();
        bodies.keep("1", new Rope([base.subarray(0, 700), base.subarray(700)]));
        const difference = readDifference(text);
        const rope = difference && bodies.apply(difference, Buffer.from(added));
        if (!rope) return;
        applied++;
        let rest = added;
        const plain = text
          .split(":")[1]
          .split(",")
          .map((step) => {
            const [from, length] = step.split("+").map(Number);
            if (length !== undefined) return base.toString("latin1", from, from + length);
            const taken = rest.slice(0, from);
            rest = rest.slice(from);
            return taken;
          });
        expect([rope.bytes().toString(), rope.length, rest]).toEqual([plain.join(""), lengthAfter(difference), ""]);
      },
    ),
    fuzzing(5000),
  );
  expect(applied).toBeGreaterThan(100);
});

test("no chain of differences holds much more memory than its bodies' bytes", () => {
  const bodies = new Bodies();
  bodies.keep("0", new Rope([Buffer.alloc(2000)]));
  // Each keeps one byte of a large buffer, and cuts the base into more pieces.
  for (let id = 0; id < 200; id++) {
    const { length } = bodies.all.get(String(id));
    const steps = [{ from: 0, length: Math.min(length, 2001 + id) }, { length: 100_000 }];
    const difference = { base: String(id), steps };
    bodies.keep(String(id + 1), bodies.apply(difference, Buffer.alloc(100_000)), difference);
  }
  const buffers = new Set([...bodies.all.values()].flatMap(({ pieces }) => pieces.map(({ buffer }) => buffer)));
  expect([...buffers].reduce((sum, { byteLength }) => sum + byteLength, 0)).toBeLessThan(8 * 300_000);
});

test("a rope reads as its bytes would, wherever it is cut", () => {
  const bytes = fc.array(fc.constantFrom("a", "b", "a".repeat(70)), { maxLength: 8 });
  const ropeOf = (texts) => new Rope(texts.map((text) => Buffer.from(text)));
  fc.assert(
    fc.property(bytes, bytes, fc.nat(150), fc.nat(150), (mine, theirs, start, length) => {
      const [rope, text] = [ropeOf(mine), mine.join("")];
      expect(rope.bytes(start, start + length).toString()).toBe(text.slice(start, start + length));
      expect(rope.byteAt(start)).toBe(Buffer.from(text)[start]);
      const shared = new Rope([...rope.slice(0, Math.min(start, rope.length)), ...ropeOf(theirs).pieces]);
      for (const other of [ropeOf(theirs), shared]) {
        const [a, b] = [
          text.slice(start % 5),
          other
            .bytes()
            .toString()
            .slice(length % 5),
        ];
        const same = [...a].findIndex((char, at) => char !== b[at]);
        expect(rope.sameRun(start % 5, other, length % 5)).toBe(same < 0 ? a.length : same);
      }
    }),
    fuzzing(2000),
  );
});
