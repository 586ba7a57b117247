import type { Replica } from "./replica.js";

/** A session that has made no call for this long may have been abandoned, and its cache is probably gone. */
const IDLE_MS = 10 * 60_000;

interface Home {
  replica: Replica;
  calls: number;
  usedAt: number;
}

/** Which replica each session lives on, and so holds its prefix cache. */
export class Homes {
  private readonly homes = new Map<string, Home>();

  /** The session's own replica if it is a candidate, or else the least loaded one. */
  choose(sessionId: string, candidates: readonly Replica[]): Replica | undefined {
    const own = this.homes.get(sessionId)?.replica;
    if (own && candidates.includes(own)) return own;
    const sessions = this.countSessions();
    const load = (replica: Replica): number => sessions.get(replica) ?? 0;
    return candidates.toSorted((a, b) => load(a) - load(b) || a.calls - b.calls)[0];
  }

  /** Makes the replica the session's home, and runs a call there. */
  async visit<T>(sessionId: string, replica: Replica, call: () => Promise<T>): Promise<T> {
    const home = this.homes.get(sessionId) ?? { replica, calls: 0, usedAt: 0 };
    this.homes.set(sessionId, home);
    home.replica = replica;
    home.calls++;
    try {
      return await replica.track(call());
    } finally {
      home.calls--;
      home.usedAt = Date.now();
    }
  }

  release(sessionId: string): void {
    this.homes.delete(sessionId);
  }

  /** Forgets idle sessions on the way. */
  countSessions(): Map<Replica, number> {
    const counts = new Map<Replica, number>();
    const idleBefore = Date.now() - IDLE_MS;
    for (const [sessionId, { replica, calls, usedAt }] of this.homes) {
      if (calls === 0 && usedAt < idleBefore) this.homes.delete(sessionId);
      else counts.set(replica, (counts.get(replica) ?? 0) + 1);
    }
    return counts;
  }
}
