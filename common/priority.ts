// Lets a gateway on the same cores go first.
import { readdirSync } from "node:fs";
import { constants, getPriority, setPriority } from "node:os";

const STEP = 10;
/** Only there does each thread have a priority of its own. */
const isLinux = process.platform === "linux";

const lowered = (): number => Math.min(getPriority() + STEP, constants.priority.PRIORITY_LOW);

function trySetting(thread: number, priority: number): void {
  try {
    setPriority(thread, priority);
  } catch {
    // The thread has ended, or the system forbids it. The work is the same at any priority.
  }
}

export function lowerThreadPriority(): void {
  if (isLinux) trySetting(0, lowered());
}

/** With the threads that collect its garbage and write its files. */
export function lowerProcessPriority(): void {
  const priority = lowered();
  for (const thread of isLinux ? readdirSync("/proc/self/task") : [0]) trySetting(Number(thread), priority);
}
