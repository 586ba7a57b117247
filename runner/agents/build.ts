// Installs a preset's agent into a cached folder, which sandboxes show read-only.
import { statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { digestOf } from "../../common/digest.js";
import { InputError, messageOf } from "../../common/errors.js";
import { cacheFolder, removeTree } from "../../common/files.js";
import { cachedFolder } from "../../common/install/cached-folder.js";
import type { Installer } from "../../common/install/installer.js";
import { npmInstall, npmInstallLocked } from "../../common/install/npm.js";
import { findLocks, type Locks, lockNote } from "./locks.js";
import { installWithPip, replaceProject } from "./pip.js";
import { type Install, installFor, type Preset } from "./preset.js";
import { installRuntimes } from "./runtimes.js";
import { copySource, declaredNeeds, digestOfFolder, isPythonProject } from "./source.js";

interface BuildJob {
  readonly install: Install;
  readonly locks: Locks;
  /** The text of each lock. */
  readonly locked: readonly string[];
  readonly installer: Installer;
}

const inCache = (name: string): string => join(cacheFolder(), "agents", name);

function checkSource({ name, install }: Preset, source: string | undefined): void {
  if (install.source && source === undefined)
    throw new InputError(`--agent-source is needed: ${name} has no package, so name the folder of your checkout`);
  if (source === undefined) return;
  if (!install.source) throw new InputError(`--agent-source: ${name} is not installed from a folder`);
  if (!statSync(source, { throwIfNoEntry: false })?.isDirectory())
    throw new InputError(`--agent-source: ${source} is not a folder`);
}

async function installPackages(
  folder: string,
  { install, locks, installer }: BuildJob,
  project?: string,
): Promise<void> {
  const runtime = join(folder, "runtime");
  await installRuntimes(install, locks.conda, runtime, installer);
  if (project || install.pip.length > 0) {
    const names = [...(project ? ["the checkout's dependencies"] : []), ...install.pip];
    installer.onStep(`installing ${names.join(", ")} with pip, ${lockNote(locks.pip)}`);
    await installWithPip({ packages: install.pip, project, lock: locks.pip }, runtime, installer);
  }
  if (install.npm.length > 0) {
    installer.onStep(`installing ${install.npm.join(", ")} with npm, ${lockNote(locks.npm)}`);
    if (locks.npm) await npmInstallLocked(await readFile(locks.npm, "utf8"), folder, installer);
    else await npmInstall(install.npm, folder, installer);
  }
}

/** The dependencies are cached by themselves, so that every edit of the source starts from them. */
async function installFromSource(folder: string, job: BuildJob, source: string): Promise<void> {
  const { install, locks, locked, installer } = job;
  const copy = join(folder, "source");
  installer.onStep(`copying ${source}`);
  await copySource(source, copy);
  const project = install.python.length > 0 && isPythonProject(copy) ? copy : undefined;

  const key = digestOf([{ ...install, script: "" }, process.arch, locked, project && (await declaredNeeds(project))]);
  const dependencies = await cachedFolder(inCache(`dependencies-${key.slice(0, 16)}`), async (work) => {
    if (!project) return installPackages(work, job);
    // pip builds in the project's folder, and what it leaves there would find its way into the next build.
    const scratch = join(work, "source");
    await copySource(project, scratch);
    await installPackages(work, job, scratch);
    await removeTree(scratch);
  });
  // pip replaces whole files, but a script could write through a link, into every other build.
  await installer.run("cp", ["-a", install.script ? "--reflink=auto" : "--link", `${dependencies}/.`, folder]);
  if (project)
    await replaceProject({ packages: install.pip, project, lock: locks.pip }, join(folder, "runtime"), installer);
}

async function fill(folder: string, job: BuildJob, source: string | undefined): Promise<void> {
  const { install, installer } = job;
  await (source === undefined ? installPackages(folder, job) : installFromSource(folder, job, source));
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

/** The folder is built on first use. */
export async function buildPreset(preset: Preset, source: string | undefined, installer: Installer): Promise<Build> {
  checkSource(preset, source);
  const install = installFor(preset, process.arch);
  const locks = findLocks(install);
  try {
    const id = await buildIdOf(install, source);
    const locked = await Promise.all(Object.values(locks).map((path) => readFile(path, "utf8")));
    const folder = inCache(locked.length > 0 ? `${id}-${digestOf(locked).slice(0, 8)}` : id);
    await cachedFolder(folder, (work) => fill(work, { install, locks, locked, installer }, source));
    return { folder, id };
  } catch (error) {
    throw new InputError(`cannot build ${preset.name}: ${messageOf(error)}`);
  }
}
