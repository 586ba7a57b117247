import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { parseBody } from "../../../common/http/body.js";
import { countValues, excessInText, excessOf, tryParseObject } from "../../../common/json.js";

const MOST_VALUES = 200_000;
const nested = (depth, inner) => "[".repeat(depth) + inner + "]".repeat(depth);
const PADDING = " ".repeat(2 * MOST_VALUES);

test("text is past the bounds exactly when its value is", () => {
  const value = fc.jsonValue({ maxDepth: 3, stringUnit: fc.constantFrom(...'"\\[]{},: a') });
  const depthOf = (each) =>
    typeof each === "object" && each ? 1 + Math.max(0, ...Object.values(each).map(depthOf)) : 0;
  const property = fc.property(value, fc.nat(1), fc.nat(2), (given, over, indent) => {
    const text = JSON.stringify(given, null, indent).replaceAll("[]", "[ ]");
    const parsed = JSON.parse(text);
    const deep = nested(64 - depthOf(parsed) + over, text) + PADDING;
    const wide = `[${text}${", 0".repeat(MOST_VALUES - 1 - countValues(parsed) + over)}]`;
    for (const each of [deep, wide]) {
      expect(excessInText(each)).toBe(excessOf(JSON.parse(each)));
      expect(excessInText(each) !== null).toBe(over === 1);
    }
  });
  fc.assert(property, { seed: 3, numRuns: 25 });
});

test.each([
  ["deep", `{"a":${nested(500_000, "")}}`, "nests deeper"],
  ["wide", `{"a":[${"{},".repeat(300_000)}0]}`, "holds more"],
])("a %s text is refused without being parsed", (_, text, words) => {
  const parse = vi.spyOn(JSON, "parse");
  onTestFinished(() => parse.mockRestore());
  expect(() => parseBody(Buffer.from(text))).toThrow(words);
  expect(() => parseBody(Buffer.from(text), () => undefined)).toThrow(words);
  expect(tryParseObject(text)).toBeUndefined();
  expect(parse).not.toHaveBeenCalled();
});

test("a long list of numbers counts, unless it is pruned", () => {
  const body = Buffer.from(JSON.stringify({ ids: Array(300_000).fill(7) }));
  expect(parseBody(body, (value) => delete value.ids)).toEqual({});
  expect(() => parseBody(body, () => undefined)).toThrow("holds more");
  expect(() => parseBody(body)).toThrow("holds more");
});

test.each(['""', "[]", "]", '"'])("a long run of %s is not JSON", (unit) => {
  expect(() => parseBody(Buffer.from(`[${unit.repeat(500_001)}`))).toThrow("not valid JSON");
});
