import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { expect, test } from "vitest";
import { z } from "zod";
import { stored, unpack } from "../../../runner/task/stored.js";

test.each([
  ['["a", "b"]', ["a", "b"]],
  ["['a', \"it's\"]", ["a", "it's"]],
  ["('a',)", ["a"]],
  ["['a' 'b'\n 'c']", ["a", "b", "c"]],
  ["{'k': array(['a', 'b'],\n  dtype='<U1'), 1: np.int64(2), 'n': nan}", { k: ["a", "b"], 1: 2, n: null }],
  ['{"a": NaN, "b": "NaN \\" NaN", "c": -Infinity}', { a: null, b: 'NaN " NaN', c: -Infinity }],
  ["[9007199254740993, 9007199254740991, 0.12345678901234567]", ["9007199254740993", 2 ** 53 - 1, 0.12345678901234566]],
  ["plain text", "plain text"],
])("%j is read", (text, value) => expect(unpack(text)).toEqual({ value }));

test("what Python prints reads as the value that it was given", () => {
  const text = fc.oneof(fc.string(), fc.string({ unit: "binary" }));
  const leaf = fc.oneof(text, fc.integer(), fc.boolean(), fc.constantFrom(null, 1.5, 1e-9));
  const values = fc.sample(fc.array(fc.oneof(leaf, fc.dictionary(text, fc.array(leaf)))), { seed: 1, numRuns: 200 });
  const script = "import json, sys; print(json.dumps([str(value) for value in json.load(sys.stdin.buffer)]))";
  const printed = JSON.parse(execFileSync("python3", ["-c", script], { input: JSON.stringify(values) }));
  expect(printed.map((each) => unpack(each).value)).toEqual(values);
});

test.each([
  ["['a' 'b' ... 'z']", "cut short"],
  ["['a', 'b'", "unexpected end"],
  ["['a''b']", "unexpected text"],
  ["[open('x')]", "unexpected text"],
  ["[".repeat(100_000), "nests deeper"],
])("a broken list is refused (%#)", (text, message) =>
  expect(() => stored(z.array(z.string())).parse(text)).toThrow(message),
);

test("text stays text where the schema takes it, and an optional field can be missing", () => {
  const schema = z.object({ command: stored(z.union([z.string(), z.array(z.string())]).nullish()) });
  expect(schema.parse({ command: "[ -f x ] && make" })).toEqual({ command: "[ -f x ] && make" });
  expect(schema.parse({})).toEqual({});
});
