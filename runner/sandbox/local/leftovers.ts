// Folders that outlive a killed runner carry its process id in their name, so the next start can tell them from live ones.
import { readlinkSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { randomId } from "../../../src/shared/digest.js";

/** A process id means something only in its own PID namespace. */
const prefix = (): string => `rollcage-${readlinkSync("/proc/self/ns/pid").replace(/\D/g, "")}-`;

export function ownedName(): string {
  return `${prefix()}${process.pid}-${randomId().slice(0, 12)}`;
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== "ESRCH";
  }
}

export async function removeLeftovers(parent: string, remove: (path: string) => Promise<void>): Promise<void> {
  const owned = new RegExp(`^${prefix()}(\\d+)-[0-9a-f]{12}$`);
  for (const name of await readdir(parent).catch(() => [])) {
    const pid = name.match(owned)?.[1];
    // One that is another user's, or still in use, stays.
    if (pid && !isRunning(Number(pid))) await remove(join(parent, name)).catch(() => undefined);
  }
}
