// Large packages that few runs need. A clone and the Dockerfile's image have them in node_modules. Any other install
// brings each into the cache on first use, at the versions of the project's own lock.
import { existsSync, readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { digestOf } from "../digest.js";
import { InputError, messageOf } from "../errors.js";
import { cacheFolder, packageFile } from "../files.js";
import { log } from "../log.js";
import { cachedFolder } from "./cached-folder.js";
import { Installer } from "./installer.js";
import { npmInstallLocked } from "./npm.js";
import { partialLock } from "./partial-lock.js";

export const OPTIONAL_PACKAGES = {
  "node-llama-cpp": { title: "the embedded engine", binaries: [`@node-llama-cpp/linux-${process.arch}`] },
  dockerode: { title: "Docker's SDK", binaries: [] },
  "@kubernetes/client-node": { title: "Kubernetes's SDK", binaries: [] },
  "@e2b/code-interpreter": { title: "E2B's SDK", binaries: [] },
};
export type OptionalPackage = keyof typeof OPTIONAL_PACKAGES;

/** An import by name is resolved from the file that makes it, so each folder has one. */
const ENTRY = "entry.mjs";

/** A copy elsewhere in the user's project does not count, since it can be of any version. */
const isOwn = (name: OptionalPackage): boolean => existsSync(packageFile(`node_modules/${name}`));

function inCache(name: OptionalPackage): { folder: string; lock: string; version: string | undefined } {
  const whole = JSON.parse(readFileSync(packageFile("dist/lock.json"), "utf8"));
  const lock = partialLock(whole, [name, ...OPTIONAL_PACKAGES[name].binaries]);
  const folder = join(cacheFolder(), "packages", `${name.replace("/", "-")}-${digestOf(lock).slice(0, 16)}`);
  return { folder, lock: JSON.stringify(lock), version: lock.packages[`node_modules/${name}`]?.version };
}

/** Needs no network, and writes nothing, once the package is there. */
export async function installOptional(name: OptionalPackage, cancel: AbortSignal): Promise<void> {
  if (isOwn(name)) return;
  const { title } = OPTIONAL_PACKAGES[name];
  try {
    const { folder, lock, version } = inCache(name);
    await cachedFolder(folder, async (work) => {
      log.info(`Installing ${title} (${name} ${version}) with npm, once, into ${folder}`);
      await npmInstallLocked(lock, work, new Installer(log.info, cancel));
      await writeFile(join(work, ENTRY), `export * as loaded from "${name}";\n`);
    });
  } catch (error) {
    cancel.throwIfAborted();
    throw new InputError(
      `cannot install ${title}: ${messageOf(error)}\n\`rollcage prepare\` fills a cache ahead, for a machine that cannot.`,
    );
  }
}

/** After `installOptional`. The caller names the type, so that our declarations need none of these packages. */
export async function importOptional<Module>(name: OptionalPackage): Promise<Module> {
  if (isOwn(name)) return import(name);
  return (await import(pathToFileURL(join(inCache(name).folder, ENTRY)).href)).loaded;
}
