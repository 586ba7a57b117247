import { chmod, cp, lchown, mkdir, readdir, realpath, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { ownedName, removeLeftovers } from "./leftovers.js";

/** Not `os.tmpdir()`, which can be a private folder. */
const PARENT = "/tmp";

const removeTree = (path: string): Promise<void> => rm(path, { recursive: true, force: true });

async function isPublic(path: string): Promise<boolean> {
  const entry = await stat(path);
  const needed = entry.isDirectory() ? 0o005 : 0o004;
  return (entry.mode & needed) === needed && (path === "/" || isPublic(dirname(path)));
}

/** Root's sandboxes run as another user, who cannot read /root. This keeps copies of such paths where that user can. */
export class Staging {
  private readonly folder = join(PARENT, ownedName());
  private copies = 0;

  constructor(private readonly uid: number | undefined) {}

  static removeLeftovers(): Promise<void> {
    return removeLeftovers(PARENT, removeTree);
  }

  async reachable(path: string): Promise<string> {
    const source = await realpath(path);
    if (this.uid === undefined || (await isPublic(source))) return source;
    if (this.copies === 0) await mkdir(this.folder).then(() => chmod(this.folder, 0o711));
    const copy = join(this.folder, String(this.copies++));
    await cp(source, copy, { recursive: true, verbatimSymlinks: true });
    const inside = (await stat(copy)).isDirectory()
      ? await readdir(copy, { recursive: true, withFileTypes: true })
      : [];
    for (const entry of [copy, ...inside.map(({ parentPath, name }) => join(parentPath, name))])
      await lchown(entry, this.uid, this.uid);
    return copy;
  }

  remove(): Promise<void> {
    return removeTree(this.folder);
  }
}
