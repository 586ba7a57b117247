/** For what can fail at no cost, as when a file or a process has just gone. */
export function orNothing<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}
