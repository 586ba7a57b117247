// Installs an agent's Python packages, from a lock where there is one.
import { existsSync } from "node:fs";
import { cp, mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { removeTree } from "../../common/files.js";
import type { Installer } from "../../common/install/installer.js";
import { buildersOf } from "./source.js";

const PIP = ["-I", "-m", "pip", "--quiet", "--disable-pip-version-check", "--no-input"];
/** An isolated build would fetch the newest setuptools. */
const LOCKED = ["--require-hashes", "--no-deps", "--no-build-isolation", "--requirement"];
const SETUPTOOLS_ENTRY = /^setuptools==.*\n(?: .*\n)*/gm;

export interface PipRequest {
  readonly packages: readonly string[];
  /** The folder of a Python project. */
  readonly project: string | undefined;
  readonly lock: string | undefined;
}

type Pip = (...args: string[]) => Promise<string>;

/** Wheels of what builds the project, kept so that an edit of it needs no index. */
const buildersIn = (runtime: string): string => join(runtime, "builders");

/** Installs into the runtime itself, so that no variable has to point there and mislead the task's own Python. */
async function withPip(
  runtime: string,
  installer: Installer,
  use: (pip: Pip, scratch: string) => Promise<unknown>,
): Promise<void> {
  const [python, scratch] = [join(runtime, "bin/python3"), `${runtime}-pip`];
  const useWith = (program: string) => use((...args) => installer.run(program, [...PIP, ...args]), scratch);
  await mkdir(scratch);
  if (existsSync(join(runtime, "conda-meta"))) {
    await useWith(python);
  } else {
    // A copy of the system's Python takes packages only by way of a virtual environment.
    const venvPython = join(scratch, "bin/python3");
    const siteOf = (program: string): Promise<string> =>
      installer.run(program, ["-I", "-c", "import site; print(site.getsitepackages()[0])"]);
    const site = await siteOf(python);
    const hasPip = existsSync(join(site, "pip"));
    await installer.run(python, ["-I", "-m", "venv", ...(hasPip ? ["--without-pip"] : []), scratch]);
    const venvSite = await siteOf(venvPython);
    if (hasPip) await rename(site, venvSite);
    await useWith(venvPython);
    await mkdir(site, { recursive: true });
    await rename(venvSite, site);
    // Some wheels hold a program, which they look for there.
    const filter = (path: string): boolean => !/\/python[\d.]*$/.test(path);
    await cp(join(scratch, "bin"), join(site, "bin"), { recursive: true, filter });
  }
  await removeTree(scratch);
}

export function installWithPip(request: PipRequest, runtime: string, installer: Installer): Promise<void> {
  const { packages, project, lock } = request;
  return withPip(runtime, installer, async (pip, scratch) => {
    if (!lock) {
      await pip("install", ...(project ? [project] : []), ...packages);
      const builders = project ? await buildersOf(project) : [];
      if (builders.length > 0) await pip("wheel", "--wheel-dir", buildersIn(runtime), ...builders);
      return;
    }
    const builder = join(scratch, "builder.txt");
    await writeFile(builder, (await readFile(lock, "utf8")).match(SETUPTOOLS_ENTRY)?.join("") ?? "");
    await pip("install", ...LOCKED, builder);
    await pip("install", ...LOCKED, lock);
    if (!project) return;
    await pip("install", "--no-index", "--no-build-isolation", project, ...packages).catch(() => {
      installer.onStep("the checkout needs more than the lock has, so the rest is installed with no lock");
      return pip("install", project, ...packages);
    });
  });
}

/** Puts the project in the place of its earlier state, which `installWithPip` installed with its dependencies. */
export function replaceProject(
  { packages, project, lock }: PipRequest & { readonly project: string },
  runtime: string,
  installer: Installer,
): Promise<void> {
  const building = lock ? ["--no-build-isolation"] : ["--find-links", buildersIn(runtime)];
  return withPip(runtime, installer, async (pip) => {
    try {
      await pip("install", "--force-reinstall", "--no-deps", "--no-index", ...building, project);
      await pip("check");
    } catch {
      // A project can compute its needs from any file.
      installer.onStep("the checkout needs more than is installed, so pip looks for the rest");
      await pip("install", project, ...packages);
    }
    await removeTree(buildersIn(runtime));
  });
}
