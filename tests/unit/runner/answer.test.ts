import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { answerGrader } from "../../../runner/graders/kinds/answer.js";

const spec = (expected, more) => answerGrader.schema.parse({ kind: "answer", expected, match: "numeric", ...more });
const gradeMessages = (messages, ...args) =>
  answerGrader.grade(spec(...args), { conversation: async () => ({ tools: [], messages }) });
const grade = (content, ...args) => gradeMessages([{ role: "assistant", content }], ...args);
const reward = async (...args) => (await grade(...args)).reward;

describe("numeric", () => {
  test.each([
    ["72", 72],
    ["The answer is 72.", 72],
    ["**Final answer:** 72 clips in 2 months", 72],
    ["The answer is 48 + 24 = 72. That took 3 steps.", 72],
    ["The answer is 72 (2 × 36).", 72],
    ["The answer is:\n\n**72**", 72],
    ["The answer is as follows. She sold 48, then 72", 72],
    ["48 + 24\n#### 72", 72],
    ["#### 72\nChecked 2 times.", 72],
    ["#### 1. Add\n48 + 24 gives 72", 72],
    ["#### Answer: 72", 72],
    ["So $\\boxed{72}$, after 3 steps.", 72],
    ["\\boxed{x = 72 \\text{ cm}^2}", 72],
    ["\\boxed{72^\\circ}", 72],
    ["<answer>72</answer> 5", 72],
    ["It is 72 m^2", 72],
    ["答案是７２。", 72],
    ["It costs $1,234.", 1234],
    ["\\boxed{\\$1{,}234}", 1234],
    ["70 000 dollars", "70,000"],
    ["$18.00", 18],
    ["25%", 25],
    ["1/2", 0.5],
    [".5", "1/2"],
    ["\\boxed{-\\dfrac{1}{2}}", -0.5],
    ["\\boxed{2\\frac12}", 2.5],
    ["2 1/2 cups", 2.5],
    ["2½", 2.5],
    ["\u22123", -3],
    ["a loss: -$3", -3],
    ["- 3", 3],
    ["1.5e3", 1500],
    ["\\boxed{1.5 \\times 10^{-3}}", 0.0015],
    ["1e-7", 1e-7],
    ["12345678901234567890123", "12345678901234567890123"],
    ["7", [6, 7]],
  ])("%j is %j", async (reply, expected) => expect(await reward(reply, expected)).toBe(1));

  test.each([
    ["", 0],
    ["none", 0],
    ["172", 72],
    ["72.5", 72],
    ["-72", 72],
    ["10-3", -3],
    ["1,234", 234],
    ["1,5", [1, 5, 15, 1.5]],
    ["1/0", [0, 1]],
    ["3:45", [3, 45]],
    ["2^3", [2, 3]],
    ["2**3", [2, 3, 23]],
    ["5²", [5, 2, 52]],
    ["H2", 2],
    ["\\boxed{\\sqrt{2}}", 2],
    ["It is 2\\pi", 2],
    ["It is \\frac{\\pi}{2}", 2],
    ["\\boxed{71, 72}", [71, 72]],
    ["The answer is 71 or 72.", [71, 72]],
    ["The answer is 70 + 2", [70, 2]],
    ["71 or 72", [71, 72]],
    ["\\boxed{72} \\boxed{71}", 72],
    ["\\boxed{72", 72],
    ["<think>72</think>I give up.", 72],
    ["<think>It is 72", 72],
    ["12345678901234567890124", "12345678901234567890123"],
    ["1e999999999", 1],
  ])("%j is not %j", async (reply, expected) => expect(await reward(reply, expected)).toBe(0));

  test("a tolerance includes its ends, exactly", async () => {
    const rewards = ["0.2", "0.4", "0.41"].map((reply) => reward(reply, 0.3, { tolerance: 0.1 }));
    expect(await Promise.all(rewards)).toEqual([1, 1, 0]);
  });

  test("no reply is right for two different answers", () => {
    const forms = ["N", "\\boxed{N}", "#### N", "The answer is N", "<answer>N</answer>", "x = N", "(N)"];
    const guess = fc
      .tuple(fc.constantFrom(...forms), fc.nat(5), fc.constantFrom(" ", "\n", ", ", " or ", ". "))
      .map(([form, value, gap]) => form.replace("N", value) + gap);
    const property = fc.asyncProperty(fc.array(guess), fc.constantFrom("numeric", "exact"), async (guesses, match) => {
      const rewards = await Promise.all([0, 1, 2, 3, 4, 5].map((value) => reward(guesses.join(""), value, { match })));
      expect(rewards.filter(Boolean).length).toBeLessThan(2);
    });
    return fc.assert(property, { seed: 1, numRuns: 200 });
  });

  test.each(["9", "1,", " ", "\\boxed{", "answer is ", "#", "1 ", "\\text{", "-", "\\frac{1"])(
    "a long run of %j is a wrong answer",
    async (piece) => {
      for (const match of ["numeric", "exact"]) expect(await reward(piece.repeat(50_000), 72, { match })).toBe(0);
    },
  );
});

test.each([
  ["Paris", "Paris", { match: "exact" }, 1],
  ["The answer is **Paris**.", "Paris", { match: "exact" }, 1],
  ["\\boxed{\\text{New  York}}", "New York", { match: "exact" }, 1],
  ["Cafe\u0301", "Café", { match: "exact" }, 1],
  ["Answer: no", "Answer: no", { match: "exact" }, 1],
  ["paris", "Paris", { match: "exact" }, 0],
  ["paris", "Paris", { match: "exact", ignore_case: true }, 1],
  ["Paris, Rome", "Paris", { match: "exact" }, 0],
  ["18.0", "18", { match: "exact" }, 0],
  ["Answer: colour.", "colou?r|hue", { match: "pattern" }, 1],
  ["colour or size", "colou?r|hue", { match: "pattern" }, 0],
  ["A: 1\nA: -2\nB: 3", -2, { extract: "^A: (\\-?\\d+)" }, 1],
  ["A: 1\nA: -2\nB: 3", 1, { extract: "^A: (\\-?\\d+)" }, 0],
  ["72", 72, { extract: "#### (.*)" }, 0],
])("%j against %j with %j gives %i", async (reply, expected, more, result) =>
  expect(await reward(reply, expected, more)).toBe(result),
);

test("a pattern that never ends gives 0, while the runner goes on", async () => {
  const reply = `${"a".repeat(80)}!`;
  const slow = [grade(reply, "(a+)+", { match: "pattern" }), grade(reply, 1, { extract: "(a+)+$" })];
  expect(await Promise.race([...slow, new Promise((resolve) => setImmediate(resolve, "free"))])).toBe("free");
  for (const result of await Promise.all(slow))
    expect(result).toMatchObject({ reward: 0, verdict: "the pattern took too long on this reply" });
});

describe("the reply", () => {
  const call = (name, text) => ({ function: { name, arguments: text } });
  const said = (content, ...calls) => ({ role: "assistant", content, tool_calls: calls });
  const big = "12345678901234567891";

  test.each([
    ["finish's answer", [said("5", call("finish", '{"answer": "72"}'))], 72, 1],
    ["a large number in finish", [said(null, call("finish", `{"answer": ${big}}`))], big, 1],
    ["finish's message", [said(null, call("finish", '{"message": "It is 72."}'))], 72, 1],
    ["a message beside an answer", [said(null, call("finish", '{"message": "72", "answer": 5}'))], 72, 0],
    ["the text beside an empty finish", [said("72", call("finish", "{}"))], 72, 1],
    ["the text beside an answer", [said("72", call("finish", '{"answer": 5}'))], 72, 0],
    ["a second finish", [said("", call("finish", '{"answer": 5}'), call("finish", '{"answer": 72}'))], 72, 0],
    ["another tool's argument", [said(null, call("python", '{"answer": 72}'))], 72, 0],
    ["reasoning", [{ ...said(""), reasoning_content: "72" }], 72, 0],
    ["an earlier reply or a result", [said("72"), { role: "tool", content: "72" }, said("Done.")], 72, 0],
    ["no reply", [], 72, 0],
  ])("%s", async (_, messages, expected, result) =>
    expect((await gradeMessages(messages, expected)).reward).toBe(result),
  );
});

test.each([
  [[], {}, "must not be empty"],
  [" ", { match: "exact" }, "must not be empty"],
  [null, {}, "must be text, a number"],
  [2 ** 60, {}, "write it as text"],
  ["1,5", {}, "is not a number"],
  ["a)(b", { match: "pattern" }, "regular expression"],
  [1, { extract: "x\\Z" }, "regular expression"],
  ["a", { match: "exact", tolerance: 1 }, "only when match is numeric"],
])("%j with %j is refused", (expected, more, message) => expect(() => spec(expected, more)).toThrow(message));

test("a stored grader reads the same again", () => {
  const parsed = spec([1.5, "2"], { extract: "(.*)", tolerance: 0.1 });
  expect(answerGrader.schema.parse(JSON.parse(JSON.stringify(parsed)))).toEqual(parsed);
});
