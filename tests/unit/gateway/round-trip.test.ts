import { expect, test, vi } from "vitest";
import { loadModel } from "../../../gateway/model/model.js";
import { roundTrip } from "../../../gateway/model/round-trip.js";
import { TEMPLATE, TEMPLATE_WITHOUT_TOOLS, writeModel } from "../../support/model.js";

vi.mock("../../../common/digest.js", async (original) => ({
  ...(await original()),
  randomId: () => "007".padEnd(29, "a").concat("007"),
}));

test.each([
  ["read", TEMPLATE],
  ["not_shown", TEMPLATE_WITHOUT_TOOLS],
])("a call is %s even when the random marks hold the digits of its argument", async (result, template) => {
  const model = await loadModel(writeModel({ template }), { reasoningHistory: "keep", specialTokens: "text" });
  expect(await roundTrip(model)).toEqual({ result });
});
