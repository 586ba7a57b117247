import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { OPTIONAL_PACKAGES } from "../../../common/install/optional.js";
import { partialLock } from "../../../common/install/partial-lock.js";

const read = (path) => JSON.parse(readFileSync(path, "utf8"));
const LOCK = read("package-lock.json");

test("a partial lock has what Node would find from each package, its peers, and nothing optional", () => {
  const peers = { peerDependencies: { peer: "*", maybe: "*" }, peerDependenciesMeta: { maybe: { optional: true } } };
  const packages = {
    "": {},
    "node_modules/@s/a": { version: "1", dependencies: { b: "2" }, optionalDependencies: { gpu: "1" }, ...peers },
    "node_modules/@s/a/node_modules/b": { version: "2", dependencies: { c: "2", "@s/a": "1", alias: "npm:b@3" } },
    "node_modules/@s/a/node_modules/c": { version: "2" },
    "node_modules/alias": { name: "b", version: "3", dev: true },
    ...Object.fromEntries(["b", "c", "gpu", "peer", "maybe"].map((name) => [`node_modules/${name}`, { version: "1" }])),
  };
  expect(partialLock({ lockfileVersion: 3, packages }, ["@s/a"]).packages).toEqual({
    "": { dependencies: { "@s/a": "1" } },
    "node_modules/@s/a": { version: "1", dependencies: { b: "2", peer: "*" } },
    "node_modules/@s/a/node_modules/b": packages["node_modules/@s/a/node_modules/b"],
    "node_modules/@s/a/node_modules/c": { version: "2", dependencies: {} },
    "node_modules/alias": { name: "b", version: "3", dependencies: {} },
    "node_modules/peer": { version: "1", dependencies: {} },
  });
});

test.each(Object.entries(OPTIONAL_PACKAGES))(
  "all that %s needs has a hash, and a clone has it",
  (name, { binaries }) => {
    const { "": root, ...packages } = partialLock(LOCK, [name, ...binaries]).packages;
    expect(Object.entries(packages).filter(([, { integrity }]) => !integrity?.startsWith("sha512-"))).toEqual([]);
    expect(read("package.json").devDependencies[name]).toBe(root.dependencies[name]);
  },
);

test("a clone installs no build of the embedded engine for a GPU", () => {
  const forLinux = Object.keys(LOCK.packages).filter((path) => LOCK.packages[path].os?.includes("linux"));
  expect(forLinux).toContain("node_modules/@node-llama-cpp/linux-x64");
  expect(forLinux.filter((path) => /cuda|vulkan/.test(path))).toEqual([]);
});

test("the Python package has the server's version", () => {
  expect(readFileSync("python/pyproject.toml", "utf8")).toContain(`\nversion = "${read("package.json").version}"\n`);
});
