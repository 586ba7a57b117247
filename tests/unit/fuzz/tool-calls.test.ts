// Whatever a policy writes is parsed, and a call that comes of it is one that any dialect can send.
import fc from "fast-check";
import { expect, test } from "vitest";
import { isRecord } from "../../../common/json.js";
import { ReplyReader } from "../../../gateway/model/families/reply-reader.js";
import { anyOf } from "../../../gateway/model/tokenizer.js";
import { FAMILIES, parse, REPLIES, TOOLS } from "../../support/families.js";
import { damagedText, fuzzing } from "../../support/fuzz.js";

const PIECES = [...'{}[]",:\\\n <>=', "__proto__", "null", "1e999", "\\ud800", '"name"', "</parameter>", "<arg_key>"];
const calling = FAMILIES.filter(({ name }) => name !== "plain");

test.each(calling.map((family) => [family.name, family]))("%s", (name, family) => {
  const replies = REPLIES.filter(([each]) => each === name).map(([, reply]) => reply);
  const options = fc.record({ startsInReasoning: fc.boolean(), reason: fc.constantFrom("stop", "length") });
  const seen = { calls: 0, warnings: 0 };
  fc.assert(
    fc.property(damagedText(replies, [...PIECES, ...family.markers]), options, (reply, chosen) => {
      const { calls, warnings } = parse(family, [reply], chosen);
      for (const [tool, args] of calls) {
        expect(tool).toMatch(/./s);
        expect(isRecord(JSON.parse(args))).toBe(true);
      }
      seen.calls += calls.length;
      seen.warnings += warnings.length;
    }),
    fuzzing(2000),
  );
  expect(Math.min(seen.calls, seen.warnings)).toBeGreaterThan(50);
});

/** A token for each two characters, and for each marker if the model has those. */
function tokenized(text, markers) {
  const texts = ["", ...markers];
  const pieces = text.match(new RegExp(`${anyOf(markers)}|(?:(?!${anyOf(markers)}).){1,2}`, "gsu")) ?? [];
  const ids = pieces.map((piece) => (markers.includes(piece) ? texts.indexOf(piece) : texts.push(piece) - 1));
  const isAdded = (id) => id <= markers.length;
  const addedId = (marker) => markers.indexOf(marker) + 1 || undefined;
  const tokenizer = {
    isAdded,
    isControl: isAdded,
    addedId,
    textOf: (id) => texts[id],
    bytesOf: () => new Uint8Array(),
  };
  return { ids: [...ids, 0], tokenizer };
}

test.each(FAMILIES.map((family) => [family.name, family]))("%s reads tokens together as one by one", (name, family) => {
  const replies = ["Plain words. ".repeat(4), ...REPLIES.filter(([each]) => each === name).map(([, reply]) => reply)];
  const texts = damagedText(replies, ["So it goes on for a while. ", " ", "\n\n", ...family.markers]);
  fc.assert(
    fc.property(texts, fc.boolean(), fc.boolean(), fc.nat(40), (text, hasTokens, startsInReasoning, cut) => {
      const { ids, tokenizer } = tokenized(text.toWellFormed(), hasTokens ? family.markers : []);
      const read = (push) => {
        const streamed = { text: "", reasoning: "" };
        const options = { startsInReasoning, tools: TOOLS, stop: [] };
        const reader = new ReplyReader({ tokenizer, family, stopIds: [0] }, options, (delta) => {
          streamed[delta.type] += delta.text;
        });
        push(reader);
        const { reply, warnings } = reader.end("id", "stop");
        return { ...reply, toolCalls: reply.toolCalls.map(({ id: _, ...call }) => call), warnings, streamed };
      };
      const together = read((reader) => [ids.slice(0, cut), ids.slice(cut)].map((part) => reader.pushAll(part)));
      expect(together).toEqual(read((reader) => ids.map((id) => reader.push(id))));
    }),
    fuzzing(150),
  );
});
