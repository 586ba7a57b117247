// Resolves what each preset installs, for both architectures, and rewrites presets/locks. It installs nothing.
// Names of presets narrow it down.
// A lock holds names, versions and hashes, and no address, so that it works through any mirror.
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { parse as parseToml } from "smol-toml";
import { bundledPresets, loadPreset } from "../dist/runner/agents/load-preset.js";
import { LOCKS_FOLDER, lockPaths } from "../dist/runner/agents/locks.js";
import { installFor, runtimePackages } from "../dist/runner/agents/preset.js";

const MACHINES = { x64: "x86_64", arm64: "aarch64" };
const CONDA_PLATFORMS = { x64: "linux-64", arm64: "linux-aarch64" };
/** The oldest that conda-forge's Node and most wheels run on. */
const GLIBC = "2.28";
/** A release that harms its users is mostly withdrawn within days, so npm's and pip's newest are passed over. */
const BEFORE = new Date(Date.now() - 7 * 86_400_000).toISOString();
/** These publish no wheel. Of any other, a version that has one is taken, so that no compiler is needed. */
const SOURCE_ONLY = ["func-timeout"];
const UV = join(process.cwd(), ".venv/lock/bin/uv");

const run = (program, args, cwd, env) =>
  execFileSync(program, args, {
    cwd,
    env: { ...process.env, ...env },
    encoding: "utf8",
    stdio: "pipe",
    maxBuffer: 2 ** 28,
  });

function conda(install, arch, work) {
  const flags = ["--dry-run", "--json", "--yes", "--override-channels", "-c", "conda-forge"];
  const where = ["--prefix", join(work, "runtime"), "--platform", CONDA_PLATFORMS[arch]];
  const env = { CONDA_OVERRIDE_GLIBC: GLIBC };
  const { actions } = JSON.parse(
    run("micromamba", ["create", ...flags, ...where, ...runtimePackages(install)], work, env),
  );
  return actions.LINK.map(({ name, version, build, sha256 }) => `${name}==${version}=${build}[sha256=${sha256}]\n`)
    .sort()
    .join("");
}

function npm(install, _arch, work) {
  const resolve = (...more) => {
    writeFileSync(join(work, "package.json"), '{"name": "agent"}');
    rmSync(join(work, "package-lock.json"), { force: true });
    // --force takes a package of the other architecture.
    const flags = ["--package-lock-only", "--ignore-scripts", "--no-audit", "--save-exact", "--force"];
    run("npm", ["install", ...flags, ...more, ...install.npm], work);
    return JSON.parse(readFileSync(join(work, "package-lock.json"), "utf8"));
  };
  // A package with no dependencies leaves nothing to choose, and may be newer than that.
  const newest = resolve();
  const lock = Object.keys(newest.packages).length > install.npm.length + 1 ? resolve(`--before=${BEFORE}`) : newest;
  const isLocked = (name) => Object.keys(lock.packages).some((path) => path.endsWith(`node_modules/${name}`));
  for (const each of Object.values(lock.packages)) {
    for (const key of ["resolved", "funding", "deprecated"]) delete each[key];
    // `npm ci` refuses a lock that names an optional package which the registry lacked.
    for (const name of Object.keys(each.optionalDependencies ?? {}))
      if (!isLocked(name)) delete each.optionalDependencies[name];
  }
  return `${JSON.stringify(lock, null, 2)}\n`;
}

/** What the checkout needs to be built and to run. */
function needsOf(source) {
  if (!source) throw new Error("SWE_AGENT_SOURCE must name a checkout");
  const { project, "build-system": build } = parseToml(readFileSync(join(source, "pyproject.toml"), "utf8"));
  return [...build.requires, ...project.dependencies];
}

/** One file for all the preset's Pythons and both architectures, with a marker on what only some of them take. */
function pip({ python, pip: packages, source }, _arch, work) {
  // setuptools builds the few packages that have no wheel.
  const wanted = [...packages, "setuptools", ...(source ? needsOf(process.env.SWE_AGENT_SOURCE) : [])];
  writeFileSync(join(work, "wanted.in"), wanted.join("\n"));
  const targets = python.flatMap((version) => Object.values(MACHINES).map((machine) => ({ version, machine })));
  const common = [
    ...["--system-certs", "--no-python-downloads", "--format=pylock.toml", `--exclude-newer=${BEFORE}`],
    ...["--only-binary=:all:", ...SOURCE_ONLY.map((name) => `--no-binary=${name}`)],
  ];
  const pins = new Map();
  for (const target of targets) {
    const platform = `--python-platform=${target.machine}-manylinux_${GLIBC.replace(".", "_")}`;
    const flags = [...common, `--python-version=${target.version}`, platform];
    for (const { name, version, wheels, sdist } of parseToml(run(UV, ["pip", "compile", ...flags, "wanted.in"], work))
      .packages) {
      const pin = pins.get(`${name}==${version}`) ?? { targets: [], hashes: new Set() };
      pins.set(`${name}==${version}`, pin);
      pin.targets.push(target);
      for (const file of wheels ?? [sdist]) pin.hashes.add(`--hash=sha256:${file.hashes.sha256}`);
    }
  }
  const condition = ({ version, machine }) => `python_version == "${version}" and platform_machine == "${machine}"`;
  const marker = (some) => {
    const versions = [...new Set(some.map(({ version }) => version))];
    if (some.length === targets.length) return "";
    if (some.length < versions.length * Object.keys(MACHINES).length) return ` ; ${some.map(condition).join(" or ")}`;
    return ` ; ${versions.map((version) => `python_version == "${version}"`).join(" or ")}`;
  };
  return [...pins]
    .map(([name, pin]) => `${[name + marker(pin.targets), ...[...pin.hashes].sort()].join(" \\\n  ")}\n`)
    .sort()
    .join("");
}

const RESOLVERS = { conda, npm, pip };
const chosen = process.argv.slice(2);
const [wanted, tried] = [new Set(), new Set()];
for (const name of bundledPresets())
  for (const arch of Object.keys(MACHINES)) {
    const install = installFor(await loadPreset(name), arch);
    for (const [kind, path] of Object.entries(lockPaths(install, arch))) {
      wanted.add(dirname(path));
      if (tried.has(path) || (chosen.length > 0 && !chosen.includes(name))) continue;
      tried.add(path);
      const work = mkdtempSync(join(tmpdir(), "rollcage-lock-"));
      try {
        const text = RESOLVERS[kind](install, arch, work);
        mkdirSync(dirname(path), { recursive: true });
        writeFileSync(path, text);
        console.log(`locked ${basename(dirname(path))}`);
      } catch (error) {
        console.error(
          `could not lock ${basename(dirname(path))}, which is left as it was: ${error.message}${error.stdout?.slice(0, 2000) ?? ""}`,
        );
        process.exitCode = 1;
      } finally {
        rmSync(work, { recursive: true });
      }
    }
  }
for (const name of readdirSync(LOCKS_FOLDER))
  if (!wanted.has(join(LOCKS_FOLDER, name))) rmSync(join(LOCKS_FOLDER, name), { recursive: true });
