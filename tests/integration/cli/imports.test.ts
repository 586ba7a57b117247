import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { expect, test } from "vitest";
import { scratch } from "../../support/scratch.js";

test("the linter holds each folder to what it may import", () => {
  const allowed = {
    "gateway/a/a.ts": "../../src/shared/api.js",
    "runner/b.ts": "../sidecar/protocol.js",
    "runner/c.ts": "../src/shared/api.js",
    "src/d.ts": "../gateway/gateway.js",
    "src/shared/e.ts": "./api.js",
  };
  const forbidden = {
    "gateway/f.ts": "../runner/ledger.js",
    "gateway/a/g.ts": "../../src/cli/main.js",
    "gateway/h.ts": "../sidecar/protocol.js",
    "runner/i.ts": "../gateway/tree/tree.js",
    "runner/j.ts": "../sidecar/relay.js",
    "runner/k.ts": "../src/summary.js",
    "sidecar/l.ts": "../src/shared/api.js",
    "src/shared/m.ts": "../summary.js",
    "src/shared/n.ts": "../../runner/ledger.js",
  };
  const sources = Object.entries({ ...allowed, ...forbidden }).map(([file, target]) => [
    file,
    `export * from "${target}";\n`,
  ]);
  const cwd = scratch({ ...Object.fromEntries(sources), "biome.json": readFileSync("biome.json") });
  const { stdout } = spawnSync(
    resolve("node_modules/.bin/biome"),
    ["lint", "--vcs-enabled=false", "--reporter=github"],
    { cwd, encoding: "utf8" },
  );
  const reported = [...stdout.matchAll(/noRestrictedImports,file=([^,]+)/g)].map(([, file]) =>
    file.replace(`${cwd}/`, ""),
  );
  expect(reported.sort()).toEqual(Object.keys(forbidden).sort());
});
