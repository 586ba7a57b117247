import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { expect, test } from "vitest";
import { scratch } from "../../support/scratch.js";

/** The files that break the rule, among some that each import one type. */
function reported(rule, imports) {
  const sources = Object.entries(imports).map(([file, target]) => [file, `export type { T } from "${target}";\n`]);
  const configs = ["biome.json", "biome.layers.jsonc"].map((name) => [name, readFileSync(name)]);
  const cwd = scratch(Object.fromEntries([...sources, ...configs]));
  const args = ["lint", "--vcs-enabled=false", "--reporter=github", "--max-diagnostics=none"];
  const { stdout } = spawnSync(resolve("node_modules/.bin/biome"), args, { cwd, encoding: "utf8" });
  const files = stdout.matchAll(new RegExp(`${rule},file=([^,]+)`, "g"));
  return [...files].map(([, file]) => file.replace(`${cwd}/`, "")).sort();
}

test("the linter holds each folder to what it may import", () => {
  const allowed = {
    "common/http/a.ts": "../api.js",
    "gateway/gateway.ts": "./http/app.js",
    "gateway/tree/a.ts": "../../common/api.js",
    "gateway/session/a.ts": "../tree/tree.js",
    "runner/sandbox/a.ts": "../../sidecar/link/protocol.js",
    "runner/sandbox/kinds/a/a.ts": "../../remote/kind.js",
    "runner/attempt/a.ts": "../../common/api.js",
    "src/app/a.ts": "../../gateway/gateway.js",
  };
  const forbidden = {
    "common/b.ts": "../src/cli/summary.js",
    "common/http/b.ts": "../../runner/ledger/ledger.js",
    "gateway/b.ts": "../runner/ledger/ledger.js",
    "gateway/c.ts": "../sidecar/link/protocol.js",
    "gateway/http/b.ts": "../../src/cli/main.js",
    "gateway/tree/b.ts": "../session/session.js",
    "gateway/tree/c.ts": "../fast/known-digests.js",
    "gateway/session/b.ts": "../fast/request-cache.js",
    "runner/task/b.ts": "../graders/index.js",
    "runner/graders/kinds/b.ts": "../../attempt/attempt.js",
    "runner/attempt/b.ts": "../../gateway/tree/tree.js",
    "runner/attempt/c.ts": "../../sidecar/supervisor/relay.js",
    "runner/schedule/b.ts": "../../src/cli/summary.js",
    "runner/unlisted/b.ts": "../task/task.js",
    "sidecar/b.ts": "../common/api.js",
    "sidecar/files/b.ts": "../../common/api.js",
    "src/app/b.ts": "../cli/terminal.js",
    "src/library/b.ts": "../cli/terminal.js",
  };
  expect(reported("noRestrictedImports", { ...allowed, ...forbidden })).toEqual(Object.keys(forbidden).sort());
});

test("the linter refuses a cycle that only types close", () => {
  const imports = { "common/a.ts": "./b.js", "common/b.ts": "./a.js", "common/c.ts": "./a.js" };
  expect(reported("noImportCycles", imports)).toEqual(["common/a.ts", "common/b.ts"]);
});
