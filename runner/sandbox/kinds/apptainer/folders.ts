// All that a sandbox writes lies in one folder of this machine's disk. The folder's name says whose it is.
import { chmod, mkdir, readdir, rmdir, stat } from "node:fs/promises";
import { hostname, tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { digestOf } from "../../../../common/digest.js";
import { codeOf } from "../../../../common/errors.js";
import { leftoverTest, ownedName } from "../../../../common/leftovers.js";
import type { Apptainer } from "./program.js";
import { endSessionsOf } from "./session.js";

/** What the task's own programs can write. The supervisor's files lie beside it. */
export const WRITES = "writes";
export const UPPER = `${WRITES}/overlay/upper`;

export const scratchFolder = (): string => resolve(process.env.APPTAINER_TMPDIR || tmpdir());

/** A cluster's nodes can share the folder, and a process id means nothing on another. */
const prefix = (): string => `apptainer.${digestOf(hostname()).slice(0, 8)}.`;

export async function makeFolder(owner: string): Promise<string> {
  const folder = join(scratchFolder(), `${prefix()}${owner}.${ownedName()}`);
  await mkdir(folder, { mode: 0o700 });
  // Whatever the umask: the first gives the container's root its mode.
  for (const [name, mode] of Object.entries({ [UPPER]: 0o755, [`${WRITES}/shm`]: 0o1777, run: 0o700 })) {
    await mkdir(join(folder, name), { recursive: true });
    await chmod(join(folder, name), mode);
  }
  return folder;
}

/** Safe to repeat. */
export async function removeFolder(apptainer: Apptainer, folder: string): Promise<void> {
  try {
    await apptainer.empty(folder);
    await rmdir(folder);
  } catch (error) {
    if (codeOf(await stat(folder).catch((missing: unknown) => missing)) !== "ENOENT") throw error;
  }
}

/** Ends and removes the sandboxes of this owner, and those whose runner has died. Gives the number of the owner's. */
export async function removeSandboxes(apptainer: Apptainer, owner: string): Promise<number> {
  const isLeftover = leftoverTest();
  let removed = 0;
  for (const name of (await readdir(scratchFolder())).filter((each) => each.startsWith(prefix()))) {
    const [whose, runner = ""] = name.slice(prefix().length).split(".");
    const folder = join(scratchFolder(), name);
    if (whose !== owner && !isLeftover(runner)) continue;
    if ((await stat(folder).catch(() => null))?.uid !== process.getuid?.()) continue;
    await endSessionsOf(folder);
    await removeFolder(apptainer, folder);
    if (whose === owner) removed++;
  }
  return removed;
}
