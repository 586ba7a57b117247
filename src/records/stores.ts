// The folders that `--store` names, opened as one. Readers start here.
import { existsSync, realpathSync, statSync } from "node:fs";
import { join as pathOf } from "node:path";
import { InputError } from "../../common/errors.js";
import { watchUnlocked } from "../../common/read-only.js";
import { SESSIONS_FILE } from "../../gateway/store/store.js";
import { LEDGER_FILE } from "../../runner/ledger/ledger.js";
import type { StoredCheck } from "../../runner/ledger/logprob-checks.js";
import { type StoredEpisode, storedEpisode } from "./episode.js";
import type { Runs } from "./filter.js";
import { withGroupsApart } from "./group-names.js";
import { type AttemptHead, type Joined, join, type SessionHead } from "./join.js";
import { LedgerFile } from "./ledger-file.js";
import { SessionFile } from "./session-file.js";

interface StoreFolder {
  readonly path: string;
  readonly hasSessions: boolean;
  readonly hasLedger: boolean;
}

/** Each folder once, however often and by whichever paths it is named. */
export function storeFolders(paths: readonly string[]): StoreFolder[] {
  const folders = new Map<string, StoreFolder>();
  for (const path of paths) {
    const [hasSessions, hasLedger] = [existsSync(pathOf(path, SESSIONS_FILE)), existsSync(pathOf(path, LEDGER_FILE))];
    if (!hasSessions && !hasLedger) throw new InputError(`--store: ${path} is not a Rollcage store`);
    folders.set(realpathSync(path), { path, hasSessions, hasLedger });
  }
  return [...folders.values()];
}

const inodesOf = (paths: readonly string[]): string =>
  paths.map((path) => statSync(path, { throwIfNoEntry: false })?.ino).join();

/** Runners' and gateways' stores, also while they are written to. */
export class Stores {
  /** By folder, as it was named. */
  readonly ledgers = new Map<string, LedgerFile>();
  readonly sessions = new Map<string, SessionFile>();
  protected readonly databases: readonly string[];
  private readonly inodes: string;
  private readonly writtenUnlocked: () => string | undefined;

  constructor(
    private readonly folders: readonly string[],
    private readonly access: "read" | "alone" = "read",
  ) {
    this.databases = folders.flatMap((folder) => [pathOf(folder, LEDGER_FILE), pathOf(folder, SESSIONS_FILE)]);
    this.inodes = inodesOf(this.databases);
    this.writtenUnlocked = watchUnlocked(this.databases);
    try {
      this.openNewFiles();
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** A folder gains its second file when a runner joins its gateway, or a gateway its runner. */
  openNewFiles(): void {
    for (const { path, hasSessions, hasLedger } of storeFolders(this.folders)) {
      if (hasLedger && !this.ledgers.has(path)) this.ledgers.set(path, new LedgerFile(path, this.access));
      if (hasSessions && !this.sessions.has(path)) this.sessions.set(path, new SessionFile(path, this.access));
    }
  }

  /** Someone has deleted a store and started again, or has begun to write to one that is read with no lock. */
  get isOutdated(): boolean {
    return inodesOf(this.databases) !== this.inodes || this.writtenUnlocked() !== undefined;
  }

  /** Throws if what has been read could be torn. */
  checkWhole(): void {
    const path = this.writtenUnlocked();
    if (path) throw new InputError(`--store: a process began to write to ${path} while it was read; try again`);
  }

  /** Those of every ledger, or of the one in `folder`. */
  runs(folder?: string): Runs {
    const ledgers = [...this.ledgers.values()].filter((file) => folder === undefined || file.folder === folder);
    return new Map(ledgers.flatMap((file) => file.runs()).map((run) => [run.id, run]));
  }

  logprobChecks(): StoredCheck[] {
    return [...this.ledgers.values()].flatMap((file) => file.logprobChecks.all());
  }

  /** Why each group that a draw dropped had no signal, by its ledger's folder and its id. */
  droppedGroups(): Map<string, ReadonlyMap<string, string>> {
    return new Map([...this.ledgers].map(([folder, file]) => [folder, file.draws.dropped()]));
  }

  /** Takes what is new into memory, for `everything`, and gives whether there was any. */
  refresh(): boolean {
    // Ledgers first, so that an attempt which has ended finds its session ended too.
    return [...this.ledgers.values(), ...this.sessions.values()].map((file) => file.refresh()).includes(true);
  }

  everything(): Joined[] {
    const attempts = [...this.ledgers.values()].flatMap((file) => file.heads());
    const sessions = [...this.sessions.values()].flatMap((file) => file.heads());
    const joined = this.join(attempts, sessions);
    return this.ledgers.size > 1 ? withGroupsApart(joined, attempts) : joined;
  }

  /** The last attempt of each episode with this id. There are several only if separate runners gave the same one. */
  lastAttempts(episodeId: string, ledgers: Iterable<LedgerFile> = this.ledgers.values()): Joined[] {
    return this.allAttempts(episodeId, ledgers).filter(({ standing }) => standing !== "replaced");
  }

  /** Every attempt at the episode that has this id, or a session of this id. Or that session, if no attempt opened it. */
  attemptsAt(id: string): Joined[] {
    const sessions = this.copiesOf(id);
    const [session] = sessions;
    if (!session) return this.allAttempts(id);
    const attempts = typeof session.episodeId === "string" ? this.allAttempts(session.episodeId) : [];
    return attempts.some(({ attempt }) => attempt?.sessionId === id) ? attempts : this.join([], sessions);
  }

  /** Every attempt in these groups of one runner's, read afresh. */
  inGroups(groupIds: readonly string[]): Joined[] {
    const attempts = [...this.ledgers.values()].flatMap((file) =>
      [...new Set(groupIds)].flatMap((id) => file.headsIn(id)),
    );
    return this.withSessions(attempts).filter(({ attempt }) => attempt);
  }

  /** All that the stores hold of it. Its large parts are read on use, which must come before `close`. */
  read(joined: Joined): StoredEpisode {
    const { attempt, session } = joined;
    const [ledger, store] = [attempt && this.ledgers.get(attempt.folder), session && this.sessions.get(session.folder)];
    return storedEpisode(joined, attempt && ledger?.runOf(attempt), ledger, store);
  }

  /** Undefined if its task has none, or it has no runner. */
  taskMetadata({ attempt }: Joined): unknown {
    return attempt && this.ledgers.get(attempt.folder)?.taskMetadata(attempt.groupId);
  }

  get hasTaskMetadata(): boolean {
    return [...this.ledgers.values()].some((file) => file.sql("SELECT 1 FROM task_metadata").get() !== undefined);
  }

  close(): void {
    for (const file of [...this.sessions.values(), ...this.ledgers.values()]) file.close();
  }

  private allAttempts(episodeId: string, ledgers: Iterable<LedgerFile> = this.ledgers.values()): Joined[] {
    const attempts = [...ledgers].flatMap((file) => file.headsOf(episodeId));
    return this.withSessions(attempts).filter(({ attempt }) => attempt);
  }

  private withSessions(attempts: readonly AttemptHead[]): Joined[] {
    const sessions = attempts.flatMap(({ sessionId }) => (sessionId === null ? [] : this.copiesOf(sessionId)));
    return this.join(attempts, sessions);
  }

  protected copiesOf(sessionId: string): SessionHead[] {
    return [...this.sessions.values()].flatMap((file) => file.head(sessionId) ?? []);
  }

  protected join(attempts: readonly AttemptHead[], sessions: readonly SessionHead[]): Joined[] {
    const ledgers = [...this.ledgers.values()];
    return join(attempts, sessions, (id) => ledgers.some((file) => file.wasPruned(id)));
  }
}
