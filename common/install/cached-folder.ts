import { existsSync } from "node:fs";
import { mkdir, rename } from "node:fs/promises";
import { hostname } from "node:os";
import { dirname, join } from "node:path";
import { digestOf } from "../digest.js";
import { InputError, messageOf } from "../errors.js";
import { removeTree } from "../files.js";
import { ownedName, removeLeftovers } from "../leftovers.js";

/**
 * Makes a folder of the cache, unless it is there. `fill` works in an empty one beside it, so the folder appears whole
 * or not at all, and processes and machines can share the cache.
 */
export async function cachedFolder(folder: string, fill: (work: string) => Promise<void>): Promise<string> {
  if (existsSync(folder)) return folder;
  const [parent, machine] = [dirname(folder), digestOf(hostname()).slice(0, 8)];
  const work = join(parent, ownedName(machine));
  await mkdir(work, { recursive: true }).catch((error: unknown) => {
    throw new InputError(
      `the cache cannot be written, so set ROLLCAGE_CACHE to a folder that can: ${messageOf(error)}`,
    );
  });
  try {
    await removeLeftovers(parent, removeTree, machine);
    await fill(work);
    // Another process may have got there first.
    await rename(work, folder).catch((error: unknown) => {
      if (!existsSync(folder)) throw error;
    });
    return folder;
  } finally {
    await removeTree(work).catch(() => undefined);
  }
}
