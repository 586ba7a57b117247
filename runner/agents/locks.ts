// The whole trees of what our presets install. A lock is named after the request that it answers, so a preset that
// extends ours has the lock for each part that it leaves alone, and none for a part that it changes.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { digestOf } from "../../common/digest.js";
import { packageFile } from "../../common/files.js";
import { type Install, runtimePackages } from "./preset.js";

export const LOCKS_FOLDER = packageFile("presets/locks");

/** The path of each installer's lock. */
export type Locks = Readonly<Partial<Record<"conda" | "pip" | "npm", string>>>;

function lockPath(words: readonly string[], request: unknown, file: string): string {
  const name = words
    .join(" ")
    .match(/[\w.]+/g)
    ?.join("-")
    .slice(0, 60);
  return join(LOCKS_FOLDER, `${name}-${digestOf(request).slice(0, 8)}`, file);
}

/** Where the locks of this install would be. One of pip's or npm's serves all architectures that ask for the same. */
export function lockPaths(install: Install, arch: string): Locks {
  const { python, pip, npm, source } = install;
  const conda = runtimePackages(install);
  return {
    ...(conda.length > 0 && { conda: lockPath([...conda, arch], [conda, arch], "conda.txt") }),
    ...(pip.length > 0 && {
      pip: lockPath(source ? ["source", ...pip] : pip.slice(0, 1), [python, pip, source], "requirements.txt"),
    }),
    ...(npm.length > 0 && { npm: lockPath(npm.slice(0, 1), npm, "package-lock.json") }),
  };
}

export const findLocks = (install: Install): Locks =>
  Object.fromEntries(Object.entries(lockPaths(install, process.arch)).filter(([, path]) => existsSync(path)));

/** How a step of the build words it. */
export const lockNote = (lock: string | undefined): string => (lock ? "as locked" : "with no lock");
