import { type AttemptFacts, AttemptFeed } from "./attempt-feed.js";
import type { EpisodeFacts, RunFacts } from "./facts.js";
import { guardReading, storeFolders, unlessPruning } from "./folders.js";
import { joinFacts } from "./join.js";
import { type SessionFacts, SessionFeed } from "./session-feed.js";

interface LedgerState {
  readonly feed: AttemptFeed;
  /** Each episode's last attempt. */
  readonly last: Map<string, Pick<AttemptFacts, "key" | "attempt">>;
}

const progressOf = ({ changedAt, outcome }: AttemptFacts): number => changedAt + Number(outcome !== null);

/** Holds the facts of stores in memory, and follows them while they are written to. Some can be copies of others. */
export class HealthReader {
  /** Every attempt, running and replaced ones too, and every session with no runner. Earliest first. */
  facts: readonly EpisodeFacts[] = [];
  readonly runs = new Map<string, RunFacts>();
  private readonly ledgers = new Map<string, LedgerState>();
  private readonly gateways = new Map<string, SessionFeed>();
  private readonly attempts = new Map<string, AttemptFacts>();
  private readonly sessions = new Map<string, SessionFacts>();
  private readonly replaced = new Set<string>();
  /** Read once for each ledger, since `prune` waits until no reader has it open. */
  private readonly pruned = new Set<string>();

  constructor(private readonly folders: readonly string[]) {
    try {
      const checkWhole = guardReading(folders);
      this.refresh();
      checkWhole();
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** Reads what is new. If there was any, it gives true, and `facts` is a new list. */
  refresh(): boolean {
    this.openNewFiles();
    let news = 0;
    // Ledgers first, so that an attempt which has ended finds its session ended too.
    for (const ledger of this.ledgers.values()) news += this.readAttempts(ledger);
    for (const feed of this.gateways.values()) news += this.readSessions(feed);
    if (news > 0) this.facts = joinFacts(this.attempts.values(), this.sessions, this.runs, this.replaced, this.pruned);
    return news > 0;
  }

  close(): void {
    for (const { feed } of this.ledgers.values()) feed.close();
    for (const feed of this.gateways.values()) feed.close();
  }

  private openNewFiles(): void {
    for (const { path, hasSessions, hasLedger } of storeFolders(this.folders))
      unlessPruning(path, () => {
        if (hasLedger && !this.ledgers.has(path)) this.openLedger(path);
        if (hasSessions && !this.gateways.has(path)) this.gateways.set(path, new SessionFeed(path));
      });
  }

  private openLedger(path: string): void {
    const feed = new AttemptFeed(path);
    this.ledgers.set(path, { feed, last: new Map() });
    for (const id of feed.prunedSessions()) this.pruned.add(id);
  }

  private readAttempts({ feed, last }: LedgerState): number {
    let news = 0;
    for (const attempt of feed.news()) {
      news++;
      const held = this.attempts.get(attempt.key);
      if (!held || progressOf(attempt) >= progressOf(held)) this.attempts.set(attempt.key, attempt);
      const earlier = last.get(attempt.episodeId);
      if (earlier && earlier.attempt > attempt.attempt) continue;
      if (earlier && earlier.attempt < attempt.attempt) this.replaced.add(earlier.key);
      last.set(attempt.episodeId, attempt);
    }
    if (news > 0) for (const run of feed.runs()) this.runs.set(run.id, run);
    return news;
  }

  private readSessions(feed: SessionFeed): number {
    let news = 0;
    for (const session of feed.news()) {
      news++;
      if (!this.sessions.get(session.id)?.calls) this.sessions.set(session.id, session);
    }
    return news;
  }
}
