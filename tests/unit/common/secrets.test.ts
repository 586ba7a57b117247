import { expect, test } from "vitest";
import { addSecrets, hideSecrets, redact } from "../../../common/secrets.js";

test.each([
  ['given "a \\"quoted\\" key"', 'given "[secret]"'],
  ["/a%20%22quoted%22%20key/", "/[secret]/"],
  ["at https://me:word@host/v1?a=1&key=2 failed", "at https://[secret]@host/v1?[secret] failed"],
  ["why? x=1 in docker://image@sha256:1, short", "why? x=1 in docker://image@sha256:1, short"],
])("%s is shown as %s", (text, shown) => {
  addSecrets(['a "quoted" key', "short"]);
  expect(hideSecrets(text)).toBe(shown);
});

test("a secret that holds another is hidden whole, and an empty one hides nothing", () => {
  expect(redact("abc, abc-and-more", ["abc", "", undefined, "abc-and-more"])).toBe("[secret], [secret]");
});
