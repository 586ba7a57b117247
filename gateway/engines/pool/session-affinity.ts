import type { Replica } from "./replica.js";

/** A session that has made no call for this long may have been abandoned, and its cache is probably gone. */
const IDLE_MS = 10 * 60_000;

interface Assignment {
  replica: Replica;
  calls: number;
  usedAt: number;
}

/** Which replica each session is assigned to, and so holds its prefix cache. */
export class SessionAffinity {
  private readonly assignments = new Map<string, Assignment>();

  /** The session's own replica if it is a candidate, or else the least loaded one. */
  choose(sessionId: string, candidates: readonly Replica[]): Replica | undefined {
    const own = this.assignments.get(sessionId)?.replica;
    if (own && candidates.includes(own)) return own;
    const sessions = this.countSessions();
    const load = (replica: Replica): number => sessions.get(replica) ?? 0;
    return candidates.toSorted((a, b) => load(a) - load(b) || a.calls - b.calls)[0];
  }

  /** Assigns the session to the replica, and runs a call there. */
  async runOn<T>(sessionId: string, replica: Replica, call: () => Promise<T>): Promise<T> {
    const assignment = this.assignments.get(sessionId) ?? { replica, calls: 0, usedAt: 0 };
    this.assignments.set(sessionId, assignment);
    assignment.replica = replica;
    assignment.calls++;
    try {
      return await replica.track(call());
    } finally {
      assignment.calls--;
      assignment.usedAt = Date.now();
    }
  }

  release(sessionId: string): void {
    this.assignments.delete(sessionId);
  }

  /** Forgets idle sessions on the way. */
  countSessions(): Map<Replica, number> {
    const counts = new Map<Replica, number>();
    const idleBefore = Date.now() - IDLE_MS;
    for (const [sessionId, { replica, calls, usedAt }] of this.assignments) {
      if (calls === 0 && usedAt < idleBefore) this.assignments.delete(sessionId);
      else counts.set(replica, (counts.get(replica) ?? 0) + 1);
    }
    return counts;
  }
}
