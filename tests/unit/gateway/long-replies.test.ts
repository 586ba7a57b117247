// Whitespace is held back until what follows is known, and stop sequences are searched for in it meanwhile.
import fc from "fast-check";
import { afterEach, expect, test, vi } from "vitest";
import { ReplyReader } from "../../../gateway/model/families/reply-reader.js";
import { StopFilter } from "../../../gateway/model/families/stop-filter.js";
import { TextWriter } from "../../../gateway/model/families/text-writer.js";
import { familyNamed, TOOLS } from "../../support/families.js";

afterEach(() => void vi.restoreAllMocks());

const MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"];
const TOKENS = [...MARKERS, "\n", " ", "\n\n\n\n\n", "a", "<", "a \n"];
const tokenizer = {
  addedId: (text) => (MARKERS.includes(text) ? TOKENS.indexOf(text) : undefined),
  textOf: (id) => TOKENS[id],
  isControl: () => false,
};

/** With how many of the tokens it took. */
function read(tokens, stop) {
  const format = { tokenizer, family: familyNamed("hermes"), stopIds: [] };
  const reader = new ReplyReader(format, { startsInReasoning: false, tools: TOOLS, stop }, () => undefined);
  let taken = 0;
  while (taken < tokens.length && !reader.stopped) reader.push(TOKENS.indexOf(tokens[taken++]));
  return { taken, ...reader.end("id", "stop") };
}

test("a run of newlines is searched once", () => {
  const searches = ["push", "isIn"].map((name) => vi.spyOn(StopFilter.prototype, name));
  const { reply } = read(["a", ...Array(2000).fill("\n"), " ", "<"], ["\n\n <"]);
  expect(reply).toMatchObject({ content: `a${"\n".repeat(1998)}`, stopSequence: "\n\n <" });
  expect(searches.flatMap(({ mock }) => mock.calls.flat()).join("").length).toBeLessThan(10 * 2000);
});

test("it stops at the same token as if all that is held were searched each time", () => {
  const token = fc.oneof({ arbitrary: fc.constantFrom("\n", " "), weight: 3 }, fc.constantFrom(...TOKENS));
  const sequence = fc.string({ unit: fc.constantFrom("\n", "\n", " ", "a", "<"), minLength: 3, maxLength: 6 });
  const [tokens, stops] = [fc.array(token, { size: "large", maxLength: 60 }), fc.array(sequence, { maxLength: 2 })];
  const cases = fc.sample(fc.tuple(tokens, stops), { seed: 11, numRuns: 1500 });
  const readAll = () => cases.map((each) => read(...each));
  const quick = readAll();
  vi.spyOn(TextWriter.prototype, "takeHeldEnd").mockImplementation(function () {
    return this.held;
  });
  expect(quick).toEqual(readAll());
  expect(quick.filter(({ reply }) => reply.stopSequence).length).toBeGreaterThan(100);
});
