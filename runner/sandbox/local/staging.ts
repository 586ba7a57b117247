import { statSync } from "node:fs";
import { chmod, chown, cp, lchown, lstat, mkdir, readdir, realpath, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { ownedName, removeLeftovers } from "./leftovers.js";

/** Not `os.tmpdir()`, which can be a private folder. */
const PARENT = "/tmp";

const removeTree = (path: string): Promise<void> => rm(path, { recursive: true, force: true });

function isPublic(path: string): boolean {
  const entry = statSync(path);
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
    const { uid, folder, privatePaths } = this;
    const source = await realpath(path);
    if (uid === undefined || isPublic(source)) return source;
    if (this.copies === 0) await mkdir(folder, { mode: 0o700 });
    const copy = join(folder, String(this.copies++));
    const filter = async (entry: string): Promise<boolean> => {
      const kind = await lstat(entry);
      return !privatePaths.includes(entry) && !kind.isFIFO() && !kind.isSocket();
    };
    await cp(source, copy, { recursive: true, verbatimSymlinks: true, filter });
    const inside = (await stat(copy)).isDirectory()
      ? await readdir(copy, { recursive: true, withFileTypes: true })
      : [];
    for (const entry of [copy, ...inside.map(({ parentPath, name }) => join(parentPath, name))])
      await lchown(entry, uid, uid);
    // Its group may enter, and only root may change it.
    await chown(folder, 0, uid);
    await chmod(folder, 0o710);
    return copy;
  }

  remove(): Promise<void> {
    return removeTree(this.folder);
  }
}
