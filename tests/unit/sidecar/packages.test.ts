import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";

test("the image's build installs every package that the sidecar imports", () => {
  const installed = JSON.parse(readFileSync("scripts/sidecar-image/install.mjs", "utf8").match(/NEEDED = (\[.*\])/)[1]);
  const imported = readdirSync("sidecar", { recursive: true })
    .filter((path) => path.endsWith(".ts"))
    .flatMap((path) => [
      ...readFileSync(join("sidecar", path), "utf8").matchAll(/ from "(?!node:)((?:@[\w-]+\/)?[\w-]+)/g),
    ])
    .map(([, name]) => name);
  expect(imported).toContain("zod");
  expect(installed).toEqual(expect.arrayContaining(imported));
});
