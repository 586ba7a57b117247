// What a setup can see of the host, as digests for the cache's keys.

import { lstat, readdir, readlink, stat } from "node:fs/promises";
import { join } from "node:path";
import { digestOf } from "../../../../common/digest.js";
import { codeOf } from "../../../../common/errors.js";
import { digestOfFile } from "../../../../common/files.js";
import { ENV } from "./layout.js";

const PACKAGE_RECORDS = [
  "/var/lib/dpkg/status",
  "/var/lib/rpm/rpmdb.sqlite",
  "/var/lib/pacman/local",
  "/lib/apk/db/installed",
  "/etc/ld.so.cache",
  "/etc/os-release",
];

/** The system folders are too large to read, so their programs and the package manager's records stand for them. */
export async function systemDigest(): Promise<string> {
  const programsIn = async (folder: string): Promise<string[]> =>
    (await readdir(folder).catch(() => [])).sort().map((name) => join(folder, name));
  const programs = await Promise.all(ENV.PATH.split(":").map(programsIn));
  const stamp = async (path: string): Promise<unknown> => {
    const entry = await stat(path).catch(() => null);
    return [path, entry?.size, entry?.mtimeMs];
  };
  return digestOf(await Promise.all([...PACKAGE_RECORDS, ...programs.flat()].map(stamp)));
}

/** What we may not read, a sandbox may not either. */
function unlessDenied<T>(error: unknown, fallback: T): T {
  if (codeOf(error) === "EACCES") return fallback;
  throw error;
}

/** Digests of files and folders by names, modes and bytes. Each path is read once. */
export class Contents {
  private readonly trees = new Map<string, Promise<string>>();
  private readonly files = new Map<string, { readonly stamp: string; readonly digest: string }>();

  /** `privatePaths` are real paths, which no sandbox sees. They do not count, and nor do names that match `leftOut`. */
  constructor(
    private readonly privatePaths: readonly string[],
    private readonly leftOut?: RegExp,
  ) {}

  of(path: string): Promise<string> {
    const known = this.trees.get(path) ?? this.read(path);
    this.trees.set(path, known);
    known.catch(() => this.trees.delete(path));
    return known;
  }

  /** Call it after a build, so that no entry is stored under the key of what the path held before. */
  async confirm(path: string, digest: string): Promise<void> {
    this.trees.delete(path);
    if ((await this.of(path)) !== digest) throw new Error(`${path} has changed since this run read it`);
  }

  private async read(path: string): Promise<string> {
    const entry = await lstat(path);
    if (entry.isSymbolicLink()) return digestOf(["link", await readlink(path)]);
    if (entry.isDirectory()) {
      const children: string[][] = [];
      const names = await readdir(path).catch((error: unknown) => unlessDenied(error, []));
      const counts = (name: string): boolean =>
        !this.privatePaths.includes(join(path, name)) && !this.leftOut?.test(name);
      for (const name of names.sort().filter(counts)) children.push([name, await this.read(join(path, name))]);
      return digestOf([entry.mode, children]);
    }
    if (!entry.isFile()) return digestOf([entry.mode]);
    const stamp = [entry.ino, entry.size, entry.mtimeMs, entry.ctimeMs].join();
    const known = this.files.get(path);
    const digest =
      known?.stamp === stamp
        ? known.digest
        : await digestOfFile(path).catch((error: unknown) => unlessDenied(error, "unreadable"));
    this.files.set(path, { stamp, digest });
    return digestOf([entry.mode, digest]);
  }
}
