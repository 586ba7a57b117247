// Installs a preset's agent into a cached folder, which sandboxes show read-only.
import { createHash } from "node:crypto";
import { existsSync, statSync } from "node:fs";
import { cp, mkdir, readdir, readFile, rename } from "node:fs/promises";
import { basename, join } from "node:path";
import { digestOf } from "../../common/digest.js";
import { InputError, messageOf } from "../../common/errors.js";
import { cacheFolder, removeTree } from "../../common/files.js";
import { ownedName, removeLeftovers } from "../sandbox/leftovers.js";
import type { Installer } from "./installer.js";
import { findLocks, type Locks, lockNote } from "./locks.js";
import { installWithNpm, installWithPip } from "./packages.js";
import { type Install, installFor, type Preset } from "./preset.js";
import { installRuntimes } from "./runtimes.js";

/** What a checkout gathers through use. `.env` holds keys. */
const NOT_SOURCE = /^(\.git|\.env|\.?venv|__pycache__|trajectories)$/;

async function digestOfFolder(folder: string): Promise<string> {
  const hash = createHash("sha256");
  const entries = (await readdir(folder, { withFileTypes: true })).filter(({ name }) => !NOT_SOURCE.test(name));
  for (const entry of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const path = join(folder, entry.name);
    hash.update(`\0${entry.name}\0`);
    if (entry.isDirectory()) hash.update(await digestOfFolder(path));
    else if (entry.isFile()) hash.update(await readFile(path));
  }
  return hash.digest("hex");
}

function checkSource({ name, install }: Preset, source: string | undefined): void {
  if (install.source && source === undefined)
    throw new InputError(`--agent-source is needed: ${name} has no package, so name the folder of your checkout`);
  if (source === undefined) return;
  if (!install.source) throw new InputError(`--agent-source: ${name} is not installed from a folder`);
  if (!statSync(source, { throwIfNoEntry: false })?.isDirectory())
    throw new InputError(`--agent-source: ${source} is not a folder`);
}

async function fill(
  folder: string,
  install: Install,
  locks: Locks,
  source: string | undefined,
  installer: Installer,
): Promise<void> {
  const [runtime, copy] = [join(folder, "runtime"), join(folder, "source")];
  await mkdir(folder, { recursive: true });
  await installRuntimes(install, locks.conda, runtime, installer);
  if (source !== undefined) {
    const filter = (path: string): boolean => path === source || !NOT_SOURCE.test(basename(path));
    await cp(source, copy, { recursive: true, verbatimSymlinks: true, filter });
  }

  const isProject = ["pyproject.toml", "setup.py"].some((file) => existsSync(join(copy, file)));
  const project = isProject && install.python.length > 0 ? copy : undefined;
  if (project || install.pip.length > 0) {
    installer.onStep(
      `installing ${[...(project ? [source] : []), ...install.pip].join(", ")} with pip, ${lockNote(locks.pip)}`,
    );
    await installWithPip({ packages: install.pip, project, lock: locks.pip }, runtime, installer);
  }
  if (install.npm.length > 0) {
    installer.onStep(`installing ${install.npm.join(", ")} with npm, ${lockNote(locks.npm)}`);
    await installWithNpm(install.npm, locks.npm, folder, installer);
  }
  if (install.script) {
    installer.onStep("running its install script");
    await installer.run("bash", ["-ec", install.script], folder);
  }
  // Root's sandboxes run as another user.
  await installer.run("chmod", ["-R", "a+rX", folder]);
}

/** Stands for what a preset asks for. It leaves out the locks, so that a run outlasts their renewal. */
export const buildIdOf = async (install: Install, source: string | undefined): Promise<string> =>
  digestOf([install, process.arch, source && (await digestOfFolder(source))]).slice(0, 16);

/** The id that `buildPreset` gives, with nothing installed. */
export function presetIdOf(preset: Preset, source: string | undefined): Promise<string> {
  checkSource(preset, source);
  return buildIdOf(installFor(preset, process.arch), source);
}

export interface Build {
  /** Its name stands for the id and the locks. */
  readonly folder: string;
  readonly id: string;
}

/** The folder is built on first use. It appears whole or not at all, so runs can share the cache. */
export async function buildPreset(preset: Preset, source: string | undefined, installer: Installer): Promise<Build> {
  checkSource(preset, source);
  const install = installFor(preset, process.arch);
  const locks = findLocks(install);
  const parent = join(cacheFolder(), "agents");
  const work = join(parent, ownedName());
  try {
    const id = await buildIdOf(install, source);
    const locked = await Promise.all(Object.values(locks).map((path) => readFile(path, "utf8")));
    const folder = join(parent, locked.length > 0 ? `${id}-${digestOf(locked).slice(0, 8)}` : id);
    if (existsSync(folder)) return { folder, id };
    await removeLeftovers(parent, removeTree);
    await fill(work, install, locks, source, installer);
    await rename(work, folder).catch((error: unknown) => {
      if (!existsSync(folder)) throw error;
    });
    return { folder, id };
  } catch (error) {
    throw new InputError(`cannot build ${preset.name}: ${messageOf(error)}`);
  } finally {
    await removeTree(work).catch(() => undefined);
  }
}
