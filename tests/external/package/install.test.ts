// Installs the package in empty folders outside the checkout, and runs the quickstart with the real embedded model.
import { execFile } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { eventually, startCli } from "../../support/cli.js";
import { scratch } from "../../support/scratch.js";

const CHECKOUT = resolve(".");
const NODES = (process.env.NODES ?? "20 24").split(" ");
const sources = mkdtempSync(join(tmpdir(), "rollcage-package-"));
const repository = join(sources, "repository");
const specs = { "a tarball": "", "a git URL": `git+file://${repository}` };

/** The user's own settings, such as a mirror, stay. What `npm run` added does not, nor any program of the checkout's. */
function environment(nodeHome) {
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(npm_(?!config_(registry|cafile|userconfig|cache)$)|NODE(_ENV|_PATH)?$|INIT_CWD$|VITEST)/.test(name),
  );
  const path = process.env.PATH.split(delimiter).filter((folder) => !/node_modules|node-gyp-bin/.test(folder));
  return {
    ...Object.fromEntries(inherited),
    PATH: [...(nodeHome ? [join(nodeHome, "bin")] : []), ...path].join(delimiter),
    // Where SQLite must be compiled, this takes it from minutes to seconds, with the headers of the Node under test.
    ...(nodeHome && { npm_config_nodedir: nodeHome, CFLAGS: "-O0", CXXFLAGS: "-O0" }),
  };
}

const shellIn =
  (cwd, nodeHome) =>
  async (program, ...args) => {
    const options = { cwd, env: environment(nodeHome), maxBuffer: 2 ** 26 };
    const ran = await promisify(execFile)(program, args, options).catch((error) =>
      expect.fail(`${error.message}\n${error.stdout}`),
    );
    return ran.stdout.trim();
  };

beforeAll(async () => {
  const sh = shellIn(CHECKOUT);
  specs["a tarball"] = join(
    sources,
    (await sh("npm", "pack", "--silent", "--pack-destination", sources)).split("\n").at(-1),
  );
  // The working tree as a commit, so that both installs test the same code.
  const files = (await sh("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")).split("\0");
  for (const file of files.filter((each) => existsSync(each))) cpSync(file, join(repository, file));
  const inRepository = shellIn(repository);
  await inRepository("git", "init", "--quiet");
  await inRepository("git", "add", "--all");
  await inRepository("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Test");
});
afterAll(() => rmSync(sources, { recursive: true, force: true }));

async function expectViewer(cwd, nodeHome) {
  const options = {
    cwd,
    node: join(nodeHome, "bin/node"),
    bin: "node_modules/.bin/rollcage",
    env: environment(nodeHome),
  };
  const { printed } = startCli(["view", "--port", "0"], options);
  const [url, key] = await eventually(
    () => printed.stderr.match(/http:\S+#key=(\S+)(?=\s)/) ?? expect.fail(printed.stderr),
  );
  const get = async (path) => {
    const response = await fetch(new URL(path, url), { headers: { authorization: `Bearer ${key}` } });
    expect(response.status, path).toBe(200);
    return response.text();
  };
  const assets = [...(await get("")).matchAll(/(?:src|href)="([^"]+)"/g)].map(([, path]) => path);
  expect(assets).toContainEqual(expect.stringMatching(/\.js$/));
  for (const path of assets) await get(path);
  expect(await get("api/runs")).toContain('"episodes":2');
}

test.each(NODES.flatMap((node) => Object.keys(specs).map((source) => [source, node])))(
  "%s runs the main job on Node %s",
  async (source, node) => {
    const [folder, nodeHome] = [scratch(), resolve(`.venv/node-${node}`)];
    const sh = shellIn(folder, nodeHome);
    const rollcage = (...args) => sh("npx", "--no-install", "rollcage", ...args);
    expect(await sh("node", "--version")).toMatch(`v${node}.`);
    await sh("npm", "init", "--yes");
    // In one command, since a second install would build a git dependency again.
    await sh("npm", "install", "--no-audit", specs[source], `@types/node@${node}`);
    for (const file of [
      "LICENSE",
      "configs/recipe.schema.json",
      "families/hermes.yaml",
      "presets/codex.yaml",
      "runner/sandbox/scrub-git.sh",
    ])
      expect(readFileSync(join(folder, "node_modules/rollcage", file), "utf8")).toBe(readFileSync(file, "utf8"));

    const summary = await rollcage("run", "node_modules/rollcage/configs/quickstart.yaml", "--limit", "1", "-n", "2");
    expect(summary).toContain("2, of which 2 have a reward");
    expect(await rollcage("audit")).toMatch(/^Audit passed: 2 episodes, [1-9]\d* rows, [1-9]/);
    expect((await rollcage("export")).split("\n")).toHaveLength(2);
    expect(JSON.parse(await rollcage("report", "--json")).figures.rewarded).toBe(2);
    await expectViewer(folder, nodeHome);

    cpSync("tests/external/package/consumer.ts", join(folder, "consumer.mts"));
    const compilerOptions = {
      strict: true,
      module: "NodeNext",
      target: "ES2022",
      types: ["node"],
      skipLibCheck: false,
    };
    writeFileSync(join(folder, "tsconfig.json"), JSON.stringify({ compilerOptions, files: ["consumer.mts"] }));
    await sh(resolve("node_modules/.bin/tsc"));
    const { exported, reported, refused } = JSON.parse(await sh("node", "consumer.mjs"));
    expect([exported > 0, reported, refused]).toEqual([true, exported, true]);
  },
);

test.each([
  ["its folder", () => join(repository, "python")],
  ["a git URL", () => `${specs["a git URL"]}#subdirectory=python`],
])("the Python package installs from %s", async (_, spec) => {
  const sh = shellIn(scratch());
  await sh("python3", "-m", "venv", "venv");
  await sh("venv/bin/pip", "install", "--quiet", spec());
  const program = `
import importlib.metadata as m, importlib.resources as r, json, rollcage
files = r.files("rollcage")
print(json.dumps([
    rollcage.__file__,
    m.metadata("rollcage")["License-Expression"],
    m.distribution("rollcage").read_text("licenses/LICENSE"),
    [files.joinpath(name).is_file() for name in ("py.typed", "verl/agent_loop.yaml")],
]))`;
  expect(JSON.parse(await sh("venv/bin/python", "-c", program))).toEqual([
    expect.stringContaining("/site-packages/rollcage/"),
    "Apache-2.0",
    readFileSync("LICENSE", "utf8"),
    [true, true],
  ]);
});
