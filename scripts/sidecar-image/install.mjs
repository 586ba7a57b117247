// Installs the few packages that building the sidecar takes, at the lock file's versions. It rewrites package.json, so
// run it on a copy.
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

const NEEDED = ["async-mutex", "esbuild", "image-dimensions", "picomatch", "smol-toml", "ws", "yaml", "zod"];

if (existsSync(".git")) throw new Error("this is for Dockerfile.tool, and would spoil a checkout");
const { name, version, type, dependencies, devDependencies } = JSON.parse(readFileSync("package.json", "utf8"));
const ranges = NEEDED.map((each) => [each, dependencies[each] ?? devDependencies[each]]);
writeFileSync("package.json", JSON.stringify({ name, version, type, dependencies: Object.fromEntries(ranges) }));
execFileSync("npm", ["install", "--ignore-scripts", "--no-audit", "--no-fund"], { stdio: "inherit" });
