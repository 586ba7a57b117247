import type { AttemptRecord } from "../../runner/ledger/ledger.js";
import type { StoredEpisode } from "./episode.js";
import type { Joined } from "./join.js";
import { Stores } from "./stores.js";

export type RunnerEpisode = StoredEpisode & { readonly attempt: AttemptRecord };

/** Gives one episode at a time, for `export`, `audit` and `regrade`. It holds no others, however large a store is. */
export class StoreReader extends Stores {
  /** Episodes that are still running and sessions that are still open, which `episodes` has passed over. */
  unfinished = 0;
  /** How many of the episodes so far have the id of another, since separate runners gave them the same one. */
  idCollisions = 0;

  constructor(...folders: string[]) {
    super(folders);
  }

  /** Each episode's last attempt, then the sessions that no runner of these stores opened. Trials come too, marked. */
  *episodes(): Generator<StoredEpisode> {
    for (const id of this.episodeIds()) {
      const found = this.lastAttempts(id);
      this.idCollisions += found.length - 1;
      yield* this.ended(found);
    }
    for (const file of this.sessions.values())
      for (const id of file.sessionIds()) {
        const copies = this.copiesOf(id);
        if (copies[0]?.folder !== file.folder) continue;
        const { episodeId } = copies[0];
        const ledgers = [...this.ledgers.values()];
        const attempts = typeof episodeId === "string" ? ledgers.flatMap((each) => each.headsOf(episodeId)) : [];
        yield* this.ended(this.join(attempts, copies).filter(({ attempt }) => !attempt));
      }
    this.checkWhole();
  }

  /** The last attempt of each episode in one runner's ledger, ended or not. The other stores only lend their sessions. */
  episodesIn(folder: string): RunnerEpisode[] {
    const ledger = this.ledgers.get(folder);
    const found = ledger ? Array.from(ledger.episodeIds(), ([, id]) => this.lastAttempts(id, [ledger])) : [];
    return found.flat().map((each) => this.read(each) as RunnerEpisode);
  }

  private *ended(found: readonly Joined[]): Generator<StoredEpisode> {
    for (const each of found) {
      const { standing, session } = each;
      this.checkWhole();
      if (standing === "unfinished" || (standing === "trial" && session?.endedAt === null)) this.unfinished++;
      else if (standing !== "pruned") yield this.read(each);
    }
  }

  /** With a group's episodes next to each other. Only to merge several ledgers are the ids held in memory. */
  private *episodeIds(): Generator<string> {
    const groups = new Map<string, Set<string>>();
    for (const ledger of this.ledgers.values())
      for (const [groupId, id] of ledger.episodeIds())
        if (this.ledgers.size === 1) yield id;
        else groups.set(groupId, (groups.get(groupId) ?? new Set<string>()).add(id));
    for (const ids of groups.values()) yield* ids;
  }
}
