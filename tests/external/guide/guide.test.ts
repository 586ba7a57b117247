// Follows the guide in an empty folder, from its install commands on, with the real default model.
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { commitWorkingTree, environment } from "../../support/installing.js";
import { follow } from "./reader.js";

const root = mkdtempSync(join(tmpdir(), "rollcage-guide-"));
const reader = {
  folder: join(root, "empty"),
  clone: join(root, "clone"),
  env: environment(resolve(process.execPath, "../..")),
};

beforeAll(() => {
  mkdirSync(reader.folder);
  commitWorkingTree(reader.clone);
});
afterAll(() => rmSync(root, { recursive: true, force: true }));

// Each page uses the files of those before it.
test.each(["start.md", "tasks.md", "agent.md", "train.md", "debug.md"])("%s does what it says", async (page) => {
  expect(await follow(page, reader)).toBeGreaterThan(1);
});
