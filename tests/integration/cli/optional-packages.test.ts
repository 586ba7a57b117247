// The real npm, and a stand-in for an SDK. `npm run test:package` installs the real ones.
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { isBuiltin } from "node:module";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { cli, eventually, startCli } from "../../support/cli.js";
import { listen } from "../../support/engine.js";
import { writeModel } from "../../support/model.js";
import { startRegistry } from "../../support/registry.js";
import { scratch } from "../../support/scratch.js";

const PROGRAM = `import { importOptional, installOptional } from "./dist/common/install/optional.js";
const stop = new AbortController();
process.on("SIGTERM", () => stop.abort(new Error("stopped")));
await installOptional("dockerode", stop.signal).catch((error) => {
  console.error(error.name + ": " + error.message);
  process.exit(2);
});
console.log((await importOptional("dockerode")).default);`;

/** As in a user's project, which has another release of the SDK. */
async function installed(change = (entry) => entry) {
  const registry = await startRegistry({ dockerode: "module.exports = 'locked'" });
  const entry = change({ version: "1.0.0", integrity: registry.integrity.dockerode });
  const project = scratch({
    "node_modules/dockerode/index.js": "module.exports = 'another'",
    "node_modules/rollcage/package.json": '{"type": "module"}',
    "node_modules/rollcage/main.js": PROGRAM,
    "node_modules/rollcage/dist/lock.json": JSON.stringify({
      lockfileVersion: 3,
      packages: { "node_modules/dockerode": entry },
    }),
  });
  const [root, cache] = [join(project, "node_modules/rollcage"), scratch()];
  cpSync("dist/common", join(root, "dist/common"), { recursive: true });
  const start = (env, more) =>
    startCli([], { bin: join(root, "main.js"), env: { ...registry.env, ROLLCAGE_CACHE: cache, ...env }, ...more });
  return { registry, project, start, kept: () => readdirSync(join(cache, "packages")) };
}

test("two processes install a package at once, saying so, and a third needs no npm", async () => {
  const { start, kept } = await installed();
  const both = await Promise.all([start().ended, start().ended]);
  expect(both.map(({ stdout }) => stdout)).toEqual(["locked\n", "locked\n"]);
  expect(both[0].stderr + both[1].stderr).toContain("Installing Docker's SDK (dockerode 1.0.0) with npm");
  expect(kept()).toEqual([expect.stringMatching(/^dockerode-/)]);
  expect(await start({ PATH: "" }).ended).toEqual({ code: 0, stdout: "locked\n", stderr: "" });
});

test("a download that differs from the lock is refused, and nothing is kept", async () => {
  const { start, kept } = await installed((entry) => ({ ...entry, integrity: `sha512-${"A".repeat(86)}==` }));
  expect((await start().ended).stderr).toMatch(/InputError: cannot install Docker's SDK: .*EINTEGRITY/s);
  expect(kept()).toEqual([]);
});

test("with no network, the error names the command that installs ahead", async () => {
  const { start, kept } = await installed();
  const npm_config_registry = await listen(createServer((request) => request.destroy()));
  expect((await start({ npm_config_registry }).ended).stderr).toMatch(/InputError: .*ECONNRESET.*`rollcage prepare`/s);
  expect(kept()).toEqual([]);
});

test("an install that is stopped leaves nothing", async () => {
  const { start, kept } = await installed();
  const asked = [];
  const { child, ended } = start({ npm_config_registry: await listen(createServer((each) => asked.push(each))) });
  await eventually(() => expect(asked).not.toEqual([]));
  child.kill("SIGTERM");
  expect([(await ended).stderr, kept()]).toEqual([expect.stringContaining("Error: stopped"), []]);
});

test("a cache that cannot be written, and a missing npm, are named", async () => {
  const { start, project } = await installed();
  const file = join(project, "node_modules/dockerode/index.js");
  expect((await start({ ROLLCAGE_CACHE: file }).ended).stderr).toContain("set ROLLCAGE_CACHE to a folder that can");
  const node = join(project, "bin/node");
  cpSync(process.execPath, node);
  const libraries = { LD_LIBRARY_PATH: resolve(process.execPath, "../../lib") };
  expect((await start({ PATH: "", ...libraries }, { node }).ended).stderr).toContain("it needs npm, which is not on");
});

test("the build imports no package that a plain install lacks", () => {
  const { dependencies } = JSON.parse(readFileSync("package.json", "utf8"));
  const files = readdirSync("dist", { recursive: true }).filter((path) =>
    /^(common|gateway|runner|src)\/.*\.js$/.test(path),
  );
  const IMPORT = /(?:^(?:import|export) .*from |\bimport\()"((?:@[\w-]+\/)?\w[\w:.-]*)[^"]*"/gm;
  const names = files.flatMap((path) =>
    [...readFileSync(join("dist", path), "utf8").matchAll(IMPORT)].map(([, name]) => name),
  );
  expect(names).toContain("zod");
  expect(names.filter((name) => !isBuiltin(name) && !(name in dependencies))).toEqual([]);
});

test("prepare builds the recipe's agent and the sidecar, and calls no engine", async () => {
  const model = writeModel();
  const engine = await startRegistry({});
  const folder = scratch({
    "mine.yaml": "command: x\ninstall: {script: touch built}",
    "recipe.yaml": "agent: mine.yaml\nn: 2",
  });
  const cache = scratch();
  const flags = ["--model", model, "--engine", engine.env.npm_config_registry];
  const { code, stdout } = await cli(["prepare", join(folder, "recipe.yaml"), ...flags], {
    env: { ...engine.env, ROLLCAGE_CACHE: cache },
  });
  expect([code, stdout, engine.asked]).toEqual([0, expect.stringContaining(cache), []]);
  const files = readdirSync(cache, { recursive: true }).map((path) => path.replace(/\/\w+\//, "/*/"));
  expect(files).toEqual(expect.arrayContaining(["agents/*/built", "sidecars/*/lib/node"]));
});
