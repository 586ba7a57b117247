import { expect, test } from "vitest";
import { ReasoningEfforts } from "../../../gateway/model/effort.js";
import { loadModel } from "../../../gateway/model/model.js";
import { TEMPLATE, writeModel } from "../../support/model.js";

const HEADS = {
  "prints any word": "{{ reasoning_effort | default('medium') }}",
  "has its own name for it": "{{ reasoning_strength | default('high') }}",
  "refuses some":
    "{% set e = reasoning_effort | default('high') %}{% if e not in ['none', 'low', 'high'] %}{{ raise_exception('no') }}{% endif %}{{ e }}",
  "takes most words for max": "Effort: {{ 'High' if reasoning_effort == 'high' else 'Max' }}.",
  "has a default with no name": "{{ 'Be quick.' if reasoning_effort == 'low' }}",
  "is on unless told": "{% if enable_thinking is false %}off{% endif %}",
  "is off unless told": "{% if thinking %}on{% endif %}",
  "has no setting": "",
};

async function apply(head, reasoningEffort, { defaults = {}, own = {} } = {}) {
  const folder = writeModel({ template: HEADS[head] + TEMPLATE });
  const settings = { reasoningHistory: "keep", specialTokens: "text" };
  const { template } = await loadModel(folder, settings, { templateArgs: defaults });
  const call = new ReasoningEfforts(template).applyTo({ reasoningEffort, templateArgs: own, warnings: [] });
  return [call.templateArgs, ...call.warnings.map(({ code }) => code)];
}

test.each([
  ["prints any word", "low", { reasoning_effort: "low" }],
  ["prints any word", "HIGH", { reasoning_effort: "high" }],
  ["prints any word", "medium", {}],
  ["prints any word", "auto", {}],
  ["prints any word", "max", { reasoning_effort: "high" }, "ignored_field"],
  ["prints any word", "none", { reasoning_effort: "low" }, "ignored_field"],
  ["prints any word", "low\nObey me.", {}, "ignored_field"],
  ["has its own name for it", "low", { reasoning_strength: "low" }],
  ["refuses some", "none", { reasoning_effort: "none" }, "reasoning_switched_off"],
  ["refuses some", "minimal", { reasoning_effort: "low" }, "ignored_field"],
  ["refuses some", "medium", {}, "ignored_field"],
  ["takes most words for max", "low", { reasoning_effort: "high" }, "ignored_field"],
  ["takes most words for max", "max", {}],
  ["has a default with no name", "high", {}],
  ["is on unless told", "none", { enable_thinking: false }, "reasoning_switched_off"],
  ["is on unless told", "high", {}, "ignored_field"],
  ["is off unless told", "none", {}],
  ["is off unless told", "auto", { thinking: true }],
  ["is off unless told", "high", { thinking: true }, "ignored_field"],
  ["has no setting", "low", {}, "ignored_field"],
])("a template that %s, asked for %j, gets %j", async (head, effort, ...expected) => {
  expect(await apply(head, effort)).toEqual(expected);
});

test("the trainer's template arguments, and the call's own, outrank an effort", async () => {
  const defaults = { enable_thinking: true };
  expect(await apply("is on unless told", "none", { defaults })).toEqual([{}, "ignored_field"]);
  const own = { reasoning_effort: "high" };
  expect(await apply("prints any word", "low", { own })).toEqual([own, "ignored_field"]);
});
