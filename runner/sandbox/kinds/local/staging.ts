import { statSync } from "node:fs";
import {
  chmod,
  chown,
  copyFile,
  link,
  lstat,
  mkdir,
  readdir,
  readlink,
  realpath,
  symlink,
  utimes,
} from "node:fs/promises";
import { dirname, join } from "node:path";
import { removeTree } from "../../../../common/files.js";
import { ownedName, removeLeftovers } from "../../../../common/leftovers.js";

/** Not `os.tmpdir()`, which can be a private folder. */
const PARENT = "/tmp";

/** One that does not exist yet is judged by its parent. */
export function isPublic(path: string): boolean {
  const entry = statSync(path, { throwIfNoEntry: false });
  if (!entry) return isPublic(dirname(path));
  const needed = entry.isDirectory() ? 0o005 : 0o004;
  return (entry.mode & needed) === needed && (path === "/" || isPublic(dirname(path)));
}

/** Root's sandboxes run as another user, who cannot read /root. This keeps copies of such paths for that user alone. */
export class Staging {
  private readonly folder = join(PARENT, ownedName());
  private copies = 0;

  /** `privatePaths` are real paths, and are never copied. */
  constructor(
    private readonly uid: number | undefined,
    private readonly privatePaths: readonly string[],
  ) {}

  static removeLeftovers(): Promise<void> {
    return removeLeftovers(PARENT, removeTree);
  }

  /** The private paths that the sandbox's user could get at in place, and that must therefore be covered. */
  get exposed(): string[] {
    return this.privatePaths.filter((path) => this.uid === undefined || isPublic(dirname(path)));
  }

  /** The path itself, or a copy of it. */
  async reachable(path: string): Promise<string> {
    const { uid, folder } = this;
    const source = await realpath(path);
    if (uid === undefined || isPublic(source)) return source;
    if (this.copies === 0) await mkdir(folder, { mode: 0o700 });
    const copy = join(folder, String(this.copies++));
    await this.mirror(source, copy, uid);
    // Its group may enter, and only root may change it.
    await chown(folder, 0, uid);
    await chmod(folder, 0o710);
    return copy;
  }

  remove(): Promise<void> {
    return removeTree(this.folder);
  }

  /** A file that anyone may read is linked, since an agent's folder holds hundreds of megabytes. */
  private async mirror(source: string, copy: string, uid: number): Promise<void> {
    if (this.privatePaths.includes(source)) return;
    const entry = await lstat(source);
    if (entry.isSymbolicLink()) return symlink(await readlink(source), copy);
    if (entry.isDirectory()) {
      await mkdir(copy);
      await Promise.all((await readdir(source)).map((name) => this.mirror(join(source, name), join(copy, name), uid)));
    } else {
      const isOpenToAll = ((entry.mode >> 6) & 0o5) === (entry.mode & 0o5);
      const isLinked = async (): Promise<boolean> => (await link(source, copy).catch(() => false)) !== false;
      if (!entry.isFile() || (isOpenToAll && (await isLinked()))) return;
      await copyFile(source, copy);
      // Python would otherwise compile its modules again at every start.
      await utimes(copy, entry.atime, entry.mtime);
    }
    await chown(copy, uid, uid);
  }
}
