import { existsSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../../common/errors.js";
import { watchUnlocked } from "../../common/read-only.js";
import { SESSIONS_FILE } from "../../gateway/store/store.js";
import { LEDGER_FILE } from "../../runner/ledger/ledger.js";

export interface StoreFolder {
  readonly path: string;
  readonly hasSessions: boolean;
  readonly hasLedger: boolean;
}

/** Each folder once, however often and by whichever paths it is named. */
export function storeFolders(paths: readonly string[]): StoreFolder[] {
  const folders = new Map<string, StoreFolder>();
  for (const path of paths) {
    const [hasSessions, hasLedger] = [existsSync(join(path, SESSIONS_FILE)), existsSync(join(path, LEDGER_FILE))];
    if (!hasSessions && !hasLedger) throw new InputError(`--store: ${path} is not a Rollcage store`);
    folders.set(realpathSync(path), { path, hasSessions, hasLedger });
  }
  return [...folders.values()];
}

/** Only `prune` keeps readers out of a database. */
export function unlessPruning<T>(path: string, open: () => T): T {
  try {
    return open();
  } catch (error) {
    if (!(error instanceof InputError && error.message.endsWith("database is locked"))) throw error;
    throw new InputError(`--store: another rollcage process is pruning ${path}; wait for it to end`);
  }
}

export const databasesIn = (paths: readonly string[]): string[] =>
  paths.flatMap((path) => [join(path, LEDGER_FILE), join(path, SESSIONS_FILE)]);

/** Call it before the stores are opened. The result throws once what is read from them could be torn. */
export function guardReading(paths: readonly string[]): () => void {
  const written = watchUnlocked(databasesIn(paths));
  return () => {
    const path = written();
    if (path) throw new InputError(`--store: a process began to write to ${path} while it was read; try again`);
  };
}
