// Costs that must not grow with the work that waits, each at a size and at ten times it. Takes the names of some cases.
import { execFileSync } from "node:child_process";
import { printTable } from "./support/report.mjs";

/** A file in queues/, its size, and its other arguments. Each has a process of its own, and prints its figures by name. */
const CASES = {
  consumers: ["waiters", 800, "consumers"],
  draws: ["waiters", 800, "draws"],
  submitters: ["waiters", 800, "submitters"],
  waiting: ["waiting", 43_000],
  run: ["run", 10_000],
  delivery: ["delivery", 4e6],
  shards: ["delivery", 4e6, "shards"],
};

function measure(file, ...args) {
  const command = ["--expose-gc", `scripts/bench/queues/${file}.mjs`, ...args];
  return JSON.parse(execFileSync(process.execPath, command, { stdio: ["ignore", "pipe", "inherit"] }));
}

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(CASES);
const unknown = names.find((name) => !(name in CASES));
if (unknown) throw new Error(`there is no case ${unknown}; choose from ${Object.keys(CASES).join(", ")}`);
const rows = names.flatMap((name) => {
  const [file, size, ...rest] = CASES[name];
  const [small, large] = [size, 10 * size].map((each) => measure(file, each, ...rest));
  const shown = (value) => value.toFixed(value < 20 ? 1 : 0);
  return Object.keys(small).map((what) => [what, size.toLocaleString("en"), shown(small[what]), shown(large[what])]);
});
printTable("Queues", [["Cost", "N", "At N", "At 10 N"], ...rows]);
