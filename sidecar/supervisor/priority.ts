// An agent's many processes must not keep the supervisor from its heartbeats, or the shell above it from a last report.
import { readdirSync, readFileSync } from "node:fs";
import { constants, getPriority, setPriority } from "node:os";

const { PRIORITY_HIGHEST } = constants.priority;

function trySetting(thread: number, priority: number): void {
  try {
    setPriority(thread, priority);
  } catch {
    // Root lacks the capability, or the thread has ended.
  }
}

/** Puts this process and the two shells above it first. Gives the function with which to start others as before. */
export function takePriority(): <T>(start: () => Promise<T>) => Promise<T> {
  const usual = getPriority();
  const grandparent = readFileSync(`/proc/${process.ppid}/status`, "utf8").match(/^PPid:\s+(\d+)/m)?.[1] ?? 0;
  for (const thread of [...readdirSync("/proc/self/task"), process.ppid, grandparent])
    trySetting(Number(thread), PRIORITY_HIGHEST);
  return (start) => {
    trySetting(process.pid, usual);
    return start().finally(() => trySetting(process.pid, PRIORITY_HIGHEST));
  };
}
