import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { toGrammarSchema } from "../../../gateway/engines/embedded/grammar.js";
import { readAnswer, refuseBadSchema } from "../../../gateway/policy/output/check.js";
import { verdictWithin } from "../../../gateway/policy/output/validate.js";
import pydantic from "../../fixtures/pydantic-schema.json" with { type: "json" };

const problemOf = (schema, value?) => verdictWithin(20_000, { schema, json: JSON.stringify(value) }).problem;

const Tree = z.strictObject({
  mail: z.email().nullable(),
  when: z.iso.datetime().optional(),
  kind: z.discriminatedUnion("is", [
    z.strictObject({ is: z.literal("a") }),
    z.strictObject({ is: z.literal("b"), n: z.int().min(1) }),
  ]),
  pair: z.tuple([z.boolean(), z.enum(["x", "y"])]),
  get children() {
    return z.array(Tree).max(2);
  },
});

describe("an answer fits where the schema's own library takes it", () => {
  test("Pydantic", () => {
    const { schema, base, cases } = pydantic;
    expect(problemOf(schema)).toBe(null);
    expect(cases.map(({ change }) => ({ change, fits: !problemOf(schema, { ...base, ...change }) }))).toEqual(cases);
  });

  test.each(["draft-2020-12", "draft-7"])("zod, as %s", (target) => {
    const schema = z.toJSONSchema(Tree, { target });
    const mostly = (good, ...bad) => fc.constantFrom(...Array(5).fill(good).flat(1), ...bad);
    const { tree } = fc.letrec((tie) => ({
      tree: fc.record({
        mail: mostly(["a@b.org", null], "a..b@c.org", 1),
        when: mostly([undefined, "2024-02-29T10:00:00Z"], "2023-02-29T10:00:00Z", "noon"),
        kind: mostly([{ is: "a" }, { is: "b", n: 1 }], { is: "b", n: 0 }, { is: "a", n: 1 }),
        pair: mostly([[true, "x"]], ["x", true], [true, "z"]),
        children: fc.oneof({ maxDepth: 2 }, fc.constant([]), fc.array(tie("tree"), { maxLength: 3 })),
      }),
    }));
    const values = fc.sample(tree, { seed: 1, numRuns: 100 });
    const fits = values.map((value) => Tree.safeParse(value).success);
    expect(values.map((value) => !problemOf(schema, value))).toEqual(fits);
    expect(new Set(fits).size).toBe(2);
  });
});

test.each([
  [{ properties: { a: { type: "int" } } }, "#/properties/a/type must be among"],
  [{ required: "a" }, "#/required must be a list of names"],
  [{ anyOf: [{ pattern: "(" }] }, "#/anyOf/0/pattern must be"],
  [{ items: { $ref: "#/$defs/gone" } }, "nothing at #/$defs/gone"],
  [{ $ref: "other.json" }, "starts with #"],
  [{ $ref: "#/parts/a", parts: { a: { maxLength: "1" } } }, "#/parts/a/maxLength must be a number"],
  [{ $ref: "#" }, "circle"],
  [
    { properties: { a: { $ref: "#/$defs/a" } }, $defs: { a: { anyOf: [{ type: "null" }, { $ref: "#/$defs/a" }] } } },
    "circle",
  ],
])("the schema %j is refused", (schema, problem) => {
  expect(problemOf(schema)).toContain(problem);
});

test("a huge schema is refused unread", async () => {
  await expect(refuseBadSchema({ schema: { title: "a".repeat(300_000) } })).rejects.toThrow("over 262144 characters");
});

test("a pattern, and references that double at each step, are stopped", () => {
  const twice = (to) => ({ allOf: [{ $ref: `#/$defs/${to}` }, { $ref: `#/$defs/${to}` }] });
  const $defs = { ...Array.from({ length: 60 }, (_, at) => twice(at + 1)), 60: {} };
  expect(verdictWithin(20, { schema: { $ref: "#/$defs/0", $defs } })).toBe("timeout");
  expect(verdictWithin(20, { schema: { pattern: "^(a+)+$" }, json: `"${"a".repeat(60)}b"` })).toBe("timeout");
});

test.each([
  ["Here:\n```json\n{}\n```", "it is not JSON"],
  ["```json\n{}\n```\n```json\n{}\n```", "it is not JSON"],
  ["```", "it is not JSON"],
  ["[".repeat(100) + "]".repeat(100), "it nests deeper than 64 levels"],
])("the text %j is no answer", async (text, problem) => {
  expect(await readAnswer(text, { schema: {} })).toMatchObject({ problem });
});

test("a choice is read with or without a grammar's quotes, and given without", async () => {
  const format = { schema: { enum: ["Oboe", "1"] }, choices: ["Oboe", "1"] };
  const read = await Promise.all(["Oboe\n", '"Oboe"', "1", "An Oboe"].map((text) => readAnswer(text, format)));
  expect(read.map(({ content, problem }) => problem ?? content)).toEqual([
    "Oboe",
    "Oboe",
    "1",
    "it is none of the choices",
  ]);
});

test("the embedded engine's grammar leaves open what it cannot say", () => {
  const properties = {
    a: { anyOf: [{ $ref: "#" }, { type: "null" }] },
    b: { type: "string", format: "email", maxLength: 1e9 },
    c: {},
  };
  const { oneOf, $defs } = toGrammarSchema({ properties });
  expect(oneOf[0].oneOf[0].properties).toEqual({
    a: { oneOf: [{ $ref: "#/$defs/def0" }, { oneOf: [{ type: "null" }] }] },
    b: { oneOf: [{ type: "string" }] },
    c: { $ref: "#/$defs/any" },
  });
  expect($defs.def0).toEqual(oneOf[0]);
});

test.each([
  [String.raw`^[\w-.]+$`, "a-b.c", "a,b"],
  [String.raw`^[+-\d]+$`, "-1", "1.5"],
  [String.raw`^\d-\d$`, "1-2", "12"],
  [String.raw`\A\d+\Z`, "12", "A12Z"],
  [String.raw`^\\A$`, "\\A", "A"],
])("the pattern %s takes %s, and not %s", (pattern, ...texts) => {
  const verdicts = texts.map((text) => verdictWithin(2000, { schema: { pattern }, json: JSON.stringify(text) }));
  expect(verdicts).toEqual([{ problem: null }, { problem: 'it fails "pattern"' }]);
});
