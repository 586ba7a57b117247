import { InputError } from "../../common/errors.js";
import { groupBy } from "../../common/group-by.js";
import type { AttemptRecord } from "../../runner/ledger/ledger.js";
import { episodeIdOf } from "../../runner/task/episodes.js";
import type { StoredEpisode } from "./episode.js";
import { withGroupsApart } from "./group-names.js";
import { isRunners, type Joined, placeOf } from "./join.js";
import { Stores } from "./stores.js";

export type RunnerEpisode = StoredEpisode & { readonly attempt: AttemptRecord };

interface Listed {
  freeze(): Iterable<[groupId: string, id: string]>;
  thaw(): void;
}

/**
 * Each file lists a group's ids next to each other, and is read as it was then until the last group is done with. Only to
 * merge several files are all ids held in the heap.
 */
function* inGroups(files: readonly Listed[]): Generator<[groupId: string, ids: string[]]> {
  const groups = new Map<string, Set<string>>();
  function* release(): Generator<[string, string[]]> {
    for (const [groupId, ids] of groups) yield [groupId, [...ids]];
    groups.clear();
  }
  try {
    for (const file of files)
      for (const [groupId, id] of file.freeze()) {
        if (files.length === 1 && !groups.has(groupId)) yield* release();
        groups.set(groupId, (groups.get(groupId) ?? new Set<string>()).add(id));
      }
    yield* release();
  } finally {
    for (const file of files) file.thaw();
  }
}

/** Gives one episode at a time, for `export`, `audit` and `regrade`. It holds no others, however large a store is. */
export class StoreReader extends Stores {
  /** Episodes that are still running and sessions that are still open, which `episodes` has passed over. */
  unfinished = 0;
  /** Sessions with no ledger here that a later attempt follows, which it has passed over too. */
  replaced = 0;
  /** A runner's sessions that no ledger here knows, which it has passed over if it `needsLedger`. */
  unknown = 0;
  /** How many of the episodes so far have the id of another, since separate runners gave them the same one. */
  idCollisions = 0;

  constructor(...folders: string[]) {
    super(folders);
  }

  /**
   * Each episode's last attempt, and the sessions that no runner of these stores opened, by group. Trials come too, marked.
   * Training data `needsLedger`: only that knows whether a runner's session was tried again elsewhere, or graded again.
   */
  *episodes({ needsLedger = false } = {}): Generator<StoredEpisode> {
    const guests = this.guestsOfRunners();
    const given = new Set<string>();
    for (const [groupId, episodeIds] of inGroups([...this.ledgers.values()])) {
      const found = episodeIds.flatMap((id) => this.lastAttempts(id));
      this.idCollisions += found.length - episodeIds.length;
      const sessionIds = guests.get(groupId) ?? new Set();
      for (const id of sessionIds) given.add(id);
      yield* this.ended(this.groupByGroup(groupId, [...found, ...this.unclaimed([...sessionIds])]));
    }
    for (const [, sessionIds] of inGroups([...this.sessions.values()]))
      yield* this.ended(this.unclaimed(sessionIds.filter((id) => !given.has(id))), needsLedger);
    this.checkWhole();
  }

  /** The last attempt of each episode in one runner's ledger, ended or not. The other stores only lend their sessions. */
  episodesIn(folder: string): RunnerEpisode[] {
    const ledger = this.ledgers.get(folder);
    const found = ledger ? Array.from(ledger.episodeIds(), ([, id]) => this.lastAttempts(id, [ledger])) : [];
    return found.flat().map((each) => this.read(each) as RunnerEpisode);
  }

  /** Takes all that has one group's id, which several runners can have given. */
  private groupByGroup(groupId: string, members: Joined[]): Joined[] {
    if (this.ledgers.size < 2) return members;
    const attempts = [...this.ledgers.values()].flatMap((file) => file.headsIn(groupId));
    return [...groupBy(withGroupsApart(members, attempts), (each) => placeOf(each).groupId).values()].flat();
  }

  private *ended(found: readonly Joined[], needsLedger = false): Generator<StoredEpisode> {
    for (const each of found) {
      const { standing, session } = each;
      this.checkWhole();
      if (standing === "unfinished" || (standing === "trial" && session?.endedAt === null)) this.unfinished++;
      else if (standing === "replaced") this.replaced++;
      else if (needsLedger && standing === "ended" && session && isRunners(session)) this.passOver(session.folder);
      else if (standing !== "pruned") yield this.read(each);
    }
  }

  private passOver(folder: string): void {
    if (this.ledgers.size === 0)
      throw new InputError(
        `--store: ${folder} holds a runner's sessions, and only the runner's store knows which attempts count and their rewards. ` +
          "Add a --store for that one, or if it is lost, give --without-ledger",
      );
    this.unknown++;
  }

  private unclaimed(sessionIds: readonly string[]): Joined[] {
    const sessions = sessionIds.flatMap((id) => this.copiesOf(id));
    const episodeIds = new Set(sessions.map(({ episodeId }) => episodeId).filter((id) => typeof id === "string"));
    const attempts = [...this.ledgers.values()].flatMap((file) => [...episodeIds].flatMap((id) => file.headsOf(id)));
    return this.join(attempts, sessions).filter(({ attempt }) => !attempt);
  }

  /** The ids of the sessions that have joined a ledger's group by their metadata. */
  private guestsOfRunners(): Map<string, Set<string>> {
    const guests = new Map<string, Set<string>>();
    const ledgers = [...this.ledgers.values()];
    for (const file of this.sessions.values())
      for (const [groupId, id] of file.guestIds())
        if (ledgers.some((ledger) => ledger.lastAttempt(episodeIdOf(groupId, 0))))
          guests.set(groupId, (guests.get(groupId) ?? new Set<string>()).add(id));
    return guests;
  }
}
