// Installs an agent's packages with pip and npm, from a lock where there is one.
import { existsSync } from "node:fs";
import { cp, mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Installer } from "./installer.js";

const PIP_INSTALL = ["-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-input"];
/** An isolated build would fetch the newest setuptools. */
const LOCKED = ["--require-hashes", "--no-deps", "--no-build-isolation", "--requirement"];
const SETUPTOOLS_ENTRY = /^setuptools==.*\n(?: .*\n)*/gm;
const NPM_FLAGS = ["--ignore-scripts", "--no-audit", "--no-fund", "--include=optional", "--engine-strict=false"];

export interface PipRequest {
  readonly packages: readonly string[];
  /** The folder of a Python project. */
  readonly project: string | undefined;
  readonly lock: string | undefined;
}

async function runPip(python: string, request: PipRequest, scratch: string, installer: Installer): Promise<void> {
  const { packages, project, lock } = request;
  const install = (...args: string[]): Promise<string> => installer.run(python, [...PIP_INSTALL, ...args]);
  if (!lock) return void (await install(...(project ? [project] : []), ...packages));

  const builder = join(scratch, "builder.txt");
  await writeFile(builder, (await readFile(lock, "utf8")).match(SETUPTOOLS_ENTRY)?.join("") ?? "");
  await install(...LOCKED, builder);
  await install(...LOCKED, lock);
  if (!project) return;
  await install("--no-index", "--no-build-isolation", project, ...packages).catch(() => {
    installer.onStep("the checkout needs more than the lock has, so the rest is installed with no lock");
    return install(project, ...packages);
  });
}

/** Installs into the runtime itself, so that no variable has to point there and mislead the task's own Python. */
export async function installWithPip(request: PipRequest, runtime: string, installer: Installer): Promise<void> {
  const [python, scratch] = [join(runtime, "bin/python3"), `${runtime}-pip`];
  await mkdir(scratch);
  if (existsSync(join(runtime, "conda-meta"))) {
    await runPip(python, request, scratch, installer);
  } else {
    // The copy has no pip of its own.
    const venvPython = join(scratch, "bin/python3");
    const siteOf = (program: string): Promise<string> =>
      installer.run(program, ["-I", "-c", "import site; print(site.getsitepackages()[0])"]);
    await installer.run(python, ["-I", "-m", "venv", scratch]);
    await runPip(venvPython, request, scratch, installer);
    const site = await siteOf(python);
    await mkdir(site, { recursive: true });
    await rename(await siteOf(venvPython), site);
    // Some wheels hold a program, which they look for there.
    const filter = (path: string): boolean => !/\/python[\d.]*$/.test(path);
    await cp(join(scratch, "bin"), join(site, "bin"), { recursive: true, filter });
  }
  await rm(scratch, { recursive: true });
}

export async function installWithNpm(
  packages: readonly string[],
  lock: string | undefined,
  folder: string,
  installer: Installer,
): Promise<void> {
  if (lock) {
    const text = await readFile(lock, "utf8");
    await writeFile(join(folder, "package-lock.json"), text);
    await writeFile(join(folder, "package.json"), JSON.stringify(JSON.parse(text).packages[""]));
  }
  await installer.run("npm", [...(lock ? ["ci"] : ["install", ...packages]), "--prefix", folder, ...NPM_FLAGS]);
}
