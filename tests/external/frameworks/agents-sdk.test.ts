import { describe, test } from "vitest";
import { toolCall } from "../../support/model.js";
import { ANSWER, ASIDE, expectEpisodes, node, python, QUOTE, RESULTS, WORK } from "./support.js";

const inPython = (shape) => python(`with_agents_sdk.py ${shape}`);
const inJavaScript = (shape) => node(`with-agents-sdk.mjs ${shape}`);

const HANDOFF = `${ASIDE}\n${toolCall("transfer_to_sales", {})}`;
const HANDED_OVER = {
  rows: [
    ["branch", null, [0]],
    ["main", "handoff", [1, 2, 3]],
  ],
  results: [/sales/i, ...RESULTS],
};

describe.for([
  ["Python", inPython],
  ["JavaScript", inJavaScript],
])("the Agents SDK in %s", ([, program]) => {
  test("calls tools", () => expectEpisodes(program("tools"), [...WORK, ANSWER]));

  test("gives a typed output", () => expectEpisodes(program("typed"), [...WORK, QUOTE]));

  test("hands over", () => expectEpisodes(program("handoff"), [HANDOFF, ...WORK, ANSWER], HANDED_OVER));

  test("hands over to an agent with a typed output", () =>
    expectEpisodes(program("typed-handoff"), [HANDOFF, ...WORK, QUOTE], HANDED_OVER));
});

describe("the Agents SDK in Python", () => {
  test("streams", () => expectEpisodes(inPython("streamed"), [...WORK, ANSWER]));

  test("gives one agent's output to the next", () =>
    expectEpisodes(
      inPython("pipeline"),
      ["Order {order}: what do 3 kettles cost, in €? Say 14 if unsure.", ...WORK, ANSWER],
      {
        rows: HANDED_OVER.rows,
        reasoned: [1, 2, 3],
      },
    ));

  test("uses an agent as a tool", () =>
    expectEpisodes(
      inPython("manager"),
      [toolCall("ask_sales", { input: "Order {order}: 3 kettles" }), ...WORK, ASIDE, ANSWER],
      {
        rows: [
          ["branch", "new_conversation", [1, 2, 3]],
          ["main", null, [0, 4]],
        ],
        reasoned: [0, 4],
        results: [ASIDE],
      },
    ));

  test("runs its shell and apply_patch tools", () =>
    expectEpisodes(
      inPython("coder"),
      [
        toolCall("apply_patch", { type: "create_file", path: "cost.sh", diff: "+echo cost=$((14 * 3))\n" }),
        `${ASIDE}\n${toolCall("shell", { commands: ["sh cost.sh"] })}`,
        ANSWER,
      ],
      { results: [/./, /cost=42/] },
    ));
});
