import { statSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import type { Cleanup } from "../../common/cleanup.js";
import { InputError } from "../../common/errors.js";
import { SessionPruning } from "../../gateway/store/pruning.js";
import { SESSIONS_FILE } from "../../gateway/store/store.js";
import { LEDGER_FILE } from "../../runner/ledger/ledger.js";
import { LedgerPruning } from "../../runner/ledger/pruning.js";
import { type StoreFolder, storeFolders } from "./folders.js";
import type { Contents, Unit } from "./prune-plan.js";

/** Small commits, so that the log needs little room on a disk that is nearly full. */
const PER_COMMIT = 100;

async function inBatches<T>(items: readonly T[], cancel: AbortSignal, work: (batch: T[]) => void): Promise<void> {
  for (let at = 0; at < items.length; at += PER_COMMIT) {
    await setImmediate(null, { signal: cancel });
    work(items.slice(at, at + PER_COMMIT));
  }
}

/** A runner's store and its gateways', pruned as one. */
export class PrunedStores {
  private readonly folders: StoreFolder[];
  private readonly ledger: LedgerPruning | undefined;
  private readonly gateways: SessionPruning[];

  constructor(paths: readonly string[], access: "read" | "alone", cleanup: Cleanup) {
    this.folders = storeFolders(paths);
    const [runner, another] = this.folders.filter(({ hasLedger }) => hasLedger);
    if (runner && another)
      throw new InputError(`--store: ${runner.path} and ${another.path} are both runners'; prune one at a time`);
    this.ledger = runner && cleanup.own(new LedgerPruning(runner.path, access));
    this.gateways = this.folders.flatMap(({ path, hasSessions }) =>
      hasSessions ? cleanup.own(new SessionPruning(path, access)) : [],
    );
  }

  get bytes(): number {
    const files = [SESSIONS_FILE, LEDGER_FILE].flatMap((name) => [name, `${name}-wal`]);
    return this.folders
      .flatMap(({ path }) => files.map((name) => statSync(join(path, name), { throwIfNoEntry: false })?.size ?? 0))
      .reduce((sum, size) => sum + size, 0);
  }

  contents(): Contents {
    return {
      groups: this.ledger?.groups() ?? [],
      sessions: this.gateways.flatMap((store) => store.sessions()),
      pruned: this.ledger?.prunedSessions() ?? [],
    };
  }

  /**
   * The ledger goes first, and notes the sessions that it lets go of. So if this is cut short, readers pass over those,
   * and the next prune takes them.
   */
  async remove(doomed: readonly Unit[], { sessions, pruned }: Contents, cancel: AbortSignal): Promise<void> {
    await inBatches(doomed, cancel, (units) =>
      this.ledger?.remove(
        units.flatMap(({ group }) => group ?? []),
        units.flatMap(({ sessionIds }) => sessionIds),
      ),
    );
    const held = new Set(sessions.map(({ id }) => id));
    const due = [...pruned, ...doomed.flatMap(({ sessionIds }) => sessionIds)].filter((id) => held.has(id));
    await inBatches(due, cancel, (ids) => {
      for (const store of this.gateways) store.remove(ids);
      this.ledger?.forgetSessions(ids);
    });
  }

  /** Gives the failures. After one, empty runs stay, so that the same `--run` can be given again. */
  compact(): unknown[] {
    const failures = [...this.gateways, this.ledger].flatMap((database) => {
      try {
        database?.compact();
        return [];
      } catch (error) {
        return [error];
      }
    });
    if (failures.length === 0) this.ledger?.removeEmptyRuns();
    return failures;
  }
}
