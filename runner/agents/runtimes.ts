// An agent's own Python or Node. conda-forge's builds run on any image with glibc. A copy of this host's needs the
// host's libraries, which the local sandbox has.

import { existsSync } from "node:fs";
import { cp, mkdir, readFile, realpath } from "node:fs/promises";
import { basename, join } from "node:path";
import { findProgram } from "../../common/files.js";
import type { Installer } from "../../common/install/installer.js";
import { nodeLibraries } from "../sandbox/libraries.js";
import { lockNote } from "./locks.js";
import { type Install, runtimePackages } from "./preset.js";

const CONDA_TOOLS = ["micromamba", "mamba", "conda"];
/** A Python from anywhere else can depend on libraries that no sandbox shows. */
const SYSTEM_FOLDERS = ["/usr/bin", "/usr/local/bin"];
const NOT_NEEDED = /^(test|site-packages|dist-packages|config-.*|sitecustomize\.py|EXTERNALLY-MANAGED)$/;

const missing = (what: string): Error =>
  new Error(`it needs ${what}. Install that, or micromamba, with which Rollcage fetches it from conda-forge`);

async function copyHostPython(versions: readonly string[], folder: string, installer: Installer): Promise<void> {
  const candidates = versions.flatMap((version) => SYSTEM_FOLDERS.map((system) => join(system, `python${version}`)));
  const python = candidates.find((path) => existsSync(path));
  if (!python) throw missing(`Python ${versions.join(" or ")} in ${SYSTEM_FOLDERS.join(" or ")}`);
  installer.onStep(`copying ${python}`);
  const library = await installer.run(python, ["-I", "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))"]);
  await cp(await realpath(python), join(folder, "bin/python3"));
  const filter = (path: string): boolean => !NOT_NEEDED.test(path.slice(library.length + 1));
  const target = join(folder, library.includes("/lib64/") ? "lib64" : "lib", basename(library));
  await cp(library, target, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true, filter });
}

async function copyHostNode(majors: readonly string[], folder: string, installer: Installer): Promise<void> {
  if (!majors.includes(process.versions.node.split(".")[0] ?? ""))
    throw missing(`Rollcage to run on Node ${majors.join(" or ")}`);
  installer.onStep(`copying ${process.execPath}`);
  await cp(process.execPath, join(folder, "bin/node"));
  for (const { path } of await nodeLibraries())
    await cp(path, join(folder, "lib", basename(path)), { dereference: true });
}

/** Fills the folder so that it has `bin/python3`, `bin/node` or both, as the preset asks. */
export async function installRuntimes(
  install: Install,
  lock: string | undefined,
  folder: string,
  installer: Installer,
): Promise<void> {
  const { python, node } = install;
  const wanted = runtimePackages(install);
  if (wanted.length === 0) return;
  const conda = CONDA_TOOLS.map(findProgram).find(Boolean);
  if (conda) {
    installer.onStep(`installing ${wanted.join(", ")} from conda-forge, ${lockNote(lock)}`);
    const flags = ["--yes", "--quiet", "--prefix", folder, "--override-channels", "-c", "conda-forge"];
    const specs = lock ? (await readFile(lock, "utf8")).trim().split("\n") : wanted;
    await installer.run(conda, ["create", ...flags, ...specs]);
    return;
  }
  await mkdir(folder);
  if (python.length > 0) await copyHostPython(python, folder, installer);
  if (node.length > 0) await copyHostNode(node, folder, installer);
}
