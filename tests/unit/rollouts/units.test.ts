import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { selectChains } from "../../../gateway/tree/chains.js";
import { buildRow } from "../../../gateway/tree/rows.js";
import { openApiDocument } from "../../../src/app/openapi.js";
import { groupAdvantages } from "../../../src/rollouts/delivery.js";
import { selectRows } from "../../../src/rollouts/select-row.js";

test.each([
  [[null, null], null, [null, null]],
  [[null, 1], 1, [null, 0]],
  [[0.1, 0.1, 0.1], 0.1, [0, 0, 0]],
  [[-1, 0, null], -0.5, [-0.5, 0.5, null]],
])("fault 43: too few or equal rewards give no signal and no NaN: %j", (rewards, baseline, advantages) => {
  expect(groupAdvantages(rewards)).toEqual({ baseline, advantages });
});

test("a selected row trains every turn on its path, as if it had been the only one", () => {
  const turnShape = fc.record({ parent: fc.nat(), context: fc.nat(2), sampled: fc.integer({ min: 1, max: 4 }) });
  const property = fc.property(fc.array(turnShape, { minLength: 1, maxLength: 9 }), (shapes) => {
    const turns = shapes.map(({ parent, context, sampled }, index) => ({
      index,
      parent: parent % (index + 1) === index ? null : parent % (index + 1),
      contextIds: new Uint32Array(context + 1),
      sampled: {
        // Siblings begin alike, and differ in their last token.
        ids: Uint32Array.from({ length: sampled }, (_, at) => (at === sampled - 1 ? index + 2 : 1)),
        logprobs: Float64Array.from({ length: sampled }, (_, at) => -index - (at + 1) / 8),
        versions: [{ tokens: sampled, version: index, resumes: index }],
      },
      ...{ delivery: index, trainable: true, label: null, branch: null, keys: { opening: "" }, reply: {} },
    }));
    const chains = selectChains(turns, false);
    const alone = chains.map((chain) => buildRow({ ...chain, own: new Set(chain.path) }, {}));
    const lengths = alone.map((row) => row.response_mask.filter(Boolean).length);
    const best = lengths.lastIndexOf(Math.max(...lengths));
    const rows = chains.map((chain) => buildRow(chain, {}));
    expect([...selectRows(rows, "most_sampled")]).toEqual([[best, alone[best]]]);
    expect([...selectRows(rows, "main")]).toEqual([[rows.length - 1, alone.at(-1)]]);
  });
  fc.assert(property, { seed: 5, numRuns: 500 });
  expect([...selectRows([], "main")]).toEqual([]);
});

test("rows are drawn by their share of the trained tokens, and an episode always draws the same", () => {
  const rows = [1, 0, 3].map((end) => ({ version_spans: [{ start: 0, end }] }));
  const draws = () => Array.from({ length: 2000 }, (_, seed) => [...selectRows(rows, "drawn", `${seed}`).keys()]);
  const shareOf = (at) => draws().filter((kept) => kept.join() === `${at}`).length / 2000;
  expect([0, 1, 2].map(shareOf)).toEqual([expect.closeTo(0.25, 1), 0, expect.closeTo(0.75, 1)]);
  expect(draws()).toEqual(draws());
  expect([...selectRows([], "drawn", "")]).toEqual([]);
});

test("docs/openapi.json is what the schemas give (`npm run openapi` writes it)", () => {
  expect(JSON.parse(readFileSync("docs/openapi.json", "utf8"))).toEqual(openApiDocument());
});

test("the row with the most sampled tokens is found by reading each id a few times, however many rows share it", () => {
  let reads = 0;
  const counted = (ids) => new Proxy(ids, { get: (held, key) => ++reads && held[key] });
  const rows = Array.from({ length: 100 }, (_, at) => ({
    prompt_ids: counted(Array(500).fill(7)),
    response_ids: [1, 1, at + 2, at + 2],
    response_mask: [Number(at === 0), Number(at === 0), 1, Number(at === 40)],
    response_logprobs: [-1, -1, -1, -1],
    version_spans: [...(at === 0 ? [[0, 2]] : []), [2, at === 40 ? 4 : 3]].map(([start, end]) => ({ start, end })),
  }));
  const [[at, row]] = selectRows(rows, "most_sampled");
  expect([at, row.response_mask]).toEqual([40, [1, 1, 1, 1]]);
  expect(reads).toBeLessThan(20 * 100 * 500);
});
