// Whatever a policy writes is parsed, and a call that comes of it is one that any dialect can send.
import fc from "fast-check";
import { expect, test } from "vitest";
import { isRecord } from "../../../common/json.js";
import { FAMILIES, parse, REPLIES } from "../../support/families.js";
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
