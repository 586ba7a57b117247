// What outlives a killed runner carries its process id in a name, so the next start can tell it from what is in use.

import { readlinkSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { randomId } from "./digest.js";
import { codeOf } from "./errors.js";

/** A process id means something only in its own PID namespace. */
const prefix = (scope: string): string => `rollcage-${scope}${readlinkSync("/proc/self/ns/pid").replace(/\D/g, "")}-`;

/** `scope` tells machines apart, in a folder that several can share. */
export function ownedName(scope = ""): string {
  return `${prefix(scope)}${process.pid}-${randomId().slice(0, 12)}`;
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) !== "ESRCH";
  }
}

/** Gives the test for a name whose runner has died. */
export function leftoverTest(scope = ""): (name: string) => boolean {
  const owned = new RegExp(`^${prefix(scope)}(\\d+)-[0-9a-f]{12}$`);
  return (name) => {
    const pid = name.match(owned)?.[1];
    return pid !== undefined && !isRunning(Number(pid));
  };
}

export async function removeLeftovers(
  parent: string,
  remove: (path: string) => Promise<void>,
  scope = "",
): Promise<void> {
  // One that is another user's, or still in use, stays.
  for (const name of (await readdir(parent).catch(() => [])).filter(leftoverTest(scope)))
    await remove(join(parent, name)).catch(() => undefined);
}
