/** A session that has made no call for this long may have been abandoned, and its cache is probably gone. */
const IDLE_MS = 10 * 60_000;

interface Assignment<Place> {
  place: Place;
  calls: number;
  usedAt: number;
}

/** Which place, a replica or a rank, each session is assigned to, and so holds its prefix cache. */
export class SessionAffinity<Place> {
  private readonly assignments = new Map<string, Assignment<Place>>();

  /** `callsAt` decides between places with equally many sessions. */
  constructor(private readonly callsAt: (place: Place) => number = () => 0) {}

  /** The session's own place if it is a candidate, or else the least loaded one. */
  choose(sessionId: string, candidates: readonly Place[]): Place | undefined {
    const own = this.assignments.get(sessionId)?.place;
    if (own !== undefined && candidates.includes(own)) return own;
    const sessions = this.countSessions();
    const load = (place: Place): number => sessions.get(place) ?? 0;
    return candidates.toSorted((a, b) => load(a) - load(b) || this.callsAt(a) - this.callsAt(b))[0];
  }

  /** Assigns the session to the place, and runs a call there. */
  async runOn<T>(sessionId: string, place: Place, call: () => Promise<T>): Promise<T> {
    const assignment = this.assignments.get(sessionId) ?? { place, calls: 0, usedAt: 0 };
    this.assignments.set(sessionId, assignment);
    assignment.place = place;
    assignment.calls++;
    try {
      return await call();
    } finally {
      assignment.calls--;
      assignment.usedAt = Date.now();
    }
  }

  release(sessionId: string): void {
    this.assignments.delete(sessionId);
  }

  /** Forgets idle sessions on the way. */
  countSessions(): Map<Place, number> {
    const counts = new Map<Place, number>();
    const idleBefore = Date.now() - IDLE_MS;
    for (const [sessionId, { place, calls, usedAt }] of this.assignments) {
      if (calls === 0 && usedAt < idleBefore) this.assignments.delete(sessionId);
      else counts.set(place, (counts.get(place) ?? 0) + 1);
    }
    return counts;
  }
}
