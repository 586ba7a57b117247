// A Python agent that is built from its source, with the real pip and the real index.
import { execFileSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { findProgram } from "../../../common/files.js";
import { cli } from "../../support/cli.js";
import { startRegistry } from "../../support/registry.js";
import { scratch } from "../../support/scratch.js";

const pyproject = (version, ...needs) => `[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "mine"
version = "${version}"
dependencies = ${JSON.stringify(needs)}`;

const REPORT = `import importlib.util as u, mine
print(mine.WORD, *(name for name in ("six", "idna", "mine.old") if u.find_spec(name)))`;

const conda = ["micromamba", "mamba", "conda"].map(findProgram).find(Boolean);

test.for([
  ["conda-forge's Python", process.env.PATH],
  ["the system's Python", "/usr/bin:/bin"],
])("on %s, an edit installs no dependency again, and a change of them does", async ([kind, PATH], { skip }) => {
  if (kind.includes("conda")) skip(!conda, "it needs micromamba");
  else skip(PATH.split(":").includes(dirname(conda ?? "")), "micromamba lies among the system's programs");
  const folder = scratch({
    "mine.yaml": "command: x\ninstall: {source: true, python: [3.12, 3.11, 3.13]}",
    "src/pyproject.toml": pyproject("1", "six==1.16.0"),
    "src/mine/__init__.py": "WORD = 'one'",
    "src/mine/old.py": "",
  });
  const env = { ...process.env, PATH, ROLLCAGE_CACHE: scratch() };
  async function build(more) {
    const args = ["sidecar", "build", "mine.yaml", "--agent-source", "src"];
    const { code, stdout, stderr } = await cli(args, { cwd: folder, env: { ...env, ...more } });
    expect(code, stderr).toBe(0);
    return { built: stdout.trim(), stderr };
  }
  const reportOf = ({ built }) => `${execFileSync(join(built, "runtime/bin/python3"), ["-I", "-c", REPORT])}`.trim();
  const first = await build();

  writeFileSync(join(folder, "src/mine/__init__.py"), "WORD = 'two'");
  writeFileSync(join(folder, "src/pyproject.toml"), pyproject("2", "six==1.16.0"));
  rmSync(join(folder, "src/mine/old.py"));
  const index = await startRegistry({});
  const edited = await build({ PIP_INDEX_URL: index.env.npm_config_registry });
  expect([edited.stderr, index.asked]).toEqual([expect.stringMatching(/^Building mine: copying \S+\n$/), []]);

  writeFileSync(join(folder, "src/pyproject.toml"), pyproject("2", "idna==3.10"));
  const changed = await build();
  expect([first, edited, changed].map(reportOf)).toEqual(["one six mine.old", "two six", "two idna"]);
});
