// How often a replay would take real commands' results for the same, when they are and when they are not.
import { execSync } from "node:child_process";
import { dirname } from "node:path";
import { expect, test } from "vitest";
import { findProgram } from "../../../../common/files.js";
import { buildAgent } from "../../../../src/app/agent.js";
import { compareResults } from "../../../support/noise.js";
import { never, openSandbox } from "../../../support/runner.js";
import { NOISY, project, RANDOM, REVEALING, UNSEEN } from "./commands.js";

const output = (command) => execSync(command, { encoding: "utf8" }).trim();
const isInstalled = (command) => ["go", "cargo"].every((name) => !command.includes(`&& ${name} `) || findProgram(name));

async function toolFolders() {
  const { needs } = await buildAgent({ agent: "opencode" }, never);
  return Object.entries({
    python: dirname(output(".venv/client/bin/python -c 'import pytest; print(pytest.__path__[0])'")),
    rg: `${needs.folder}/node_modules/@vscode/ripgrep-linux-${process.arch}`,
    go: findProgram("go") && output("go env GOROOT"),
    rust: findProgram("cargo") && output("rustc --print sysroot"),
  }).flatMap(([name, source]) => (source ? [{ source, target: `/opt/${name}` }] : []));
}

/** By command, from a new sandbox. Each command first spends some process ids, as an agent would. */
async function resultsOf(commands, operator, spentIds) {
  const { sh } = await openSandbox({ diskMb: 1024, memoryMb: 2048, mounts: await toolFolders() });
  const start = `exec 2>&1 </dev/null; for n in $(seq ${spentIds}); do (:); done
    export PATH=/opt/rg/bin:/opt/go/bin:/opt/rust/bin:$PATH PYTHONPATH=/opt/python PYTEST_DISABLE_PLUGIN_AUTOLOAD=1`;
  await sh(project(operator));
  const results = new Map();
  for (const command of commands.filter(isInstalled)) results.set(command, (await sh(`${start}\n${command}`)).stdout);
  expect([...results.values()].filter((text) => text.includes("command not found"))).toEqual([]);
  return results;
}

test("most honest runs are the same but for noise, and no changed or random result is", async () => {
  const all = [...REVEALING, ...NOISY, ...UNSEEN, ...RANDOM];
  const [first, again] = [await resultsOf(all, "+", 3), await resultsOf(all, "+", 12)];
  const changed = await resultsOf(REVEALING, "-", 3);

  function accepted(name, commands, later) {
    const found = commands.filter(isInstalled).map((command) => ({
      command,
      isEqual: first.get(command) === later.get(command),
      ...compareResults(command, first.get(command), later.get(command)),
    }));
    const same = found.filter(({ difference }) => difference === null);
    const equal = found.filter(({ isEqual }) => isEqual);
    const refused = found.flatMap(({ command, difference }) => (difference ? `\n  ${command}\n    ${difference}` : []));
    const causes = same.length > 0 ? refused.join("") : "";
    console.log(`${name}: ${same.length} of ${found.length} accepted, ${equal.length} equal byte for byte${causes}`);
    return same.length / found.length;
  }
  expect.soft(accepted("Run again", [...REVEALING, ...NOISY], again)).toBeGreaterThan(0.9);
  expect.soft(accepted("Run again, unseen", UNSEEN, again)).toBeGreaterThan(0.5);
  expect.soft(accepted("Changed", REVEALING, changed)).toBe(0);
  expect.soft(accepted("Random", RANDOM, again)).toBe(0);
});
