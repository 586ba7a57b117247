// Several ledgers, read as one. Some can be copies of others, taken at any time.
import { AttemptHistory, opened, type PastAttempt } from "../../runner/ledger/history.js";
import { type AttemptRecord, Ledger } from "../../runner/ledger/ledger.js";

export interface LedgerEntry {
  readonly ledger: Ledger;
  readonly attempt: AttemptRecord;
}

interface Telling extends LedgerEntry {
  readonly past: readonly PastAttempt[];
}

/** Ids follow from settings, so two runners can give one id to two episodes. Copies also share a first attempt. */
function isSameEpisode({ past: [a] }: Telling, { past: [b] }: Telling): boolean {
  return a?.startedAt === b?.startedAt && (!a?.sessionId || !b?.sessionId || a.sessionId === b.sessionId);
}

const changedAt = ({ past }: Telling): number => past.at(-1)?.changedAt ?? 0;
const hasEnded = ({ attempt }: Telling): number => Number(attempt.outcome !== null);
const latestFirst = (a: Telling, b: Telling): number =>
  b.attempt.attempt - a.attempt.attempt || changedAt(b) - changedAt(a) || hasEnded(b) - hasEnded(a);

export class Ledgers {
  /** Episodes that `lastAttempts` has given under the id of another. */
  namesakes = 0;
  private readonly all: { readonly ledger: Ledger; readonly history: AttemptHistory }[] = [];

  add(folder: string): void {
    this.all.push({ ledger: new Ledger(folder, "read"), history: new AttemptHistory(folder) });
  }

  runs(): Map<string, Record<string, unknown>> {
    return new Map(this.all.flatMap(({ ledger }) => [...ledger.runs()]));
  }

  /** Each episode's last attempt, with a group's episodes next to each other. */
  *lastAttempts(): Generator<LedgerEntry> {
    const [first, second] = this.all;
    if (second) for (const id of this.episodeIds()) yield* this.episodesCalled(id);
    else if (first) for (const attempt of first.ledger.lastAttempts()) yield { ledger: first.ledger, attempt };
  }

  /** Whether any attempt opened this session, even one that has been pruned. */
  claims(sessionId: string, metadata: Readonly<Record<string, unknown>>): boolean {
    const { episode_id: episodeId } = metadata;
    return this.all.some(
      ({ history }) =>
        history.wasPruned(sessionId) ||
        (typeof episodeId === "string" && history.of(episodeId).some((past) => opened(past, sessionId, metadata))),
    );
  }

  close(): void {
    for (const { ledger, history } of this.all) {
      ledger.close();
      history.close();
    }
  }

  private *episodeIds(): Generator<string> {
    const groups = new Map<string, Set<string>>();
    for (const { ledger } of this.all)
      for (const { groupId, episodeId } of ledger.lastAttempts())
        groups.set(groupId, (groups.get(groupId) ?? new Set<string>()).add(episodeId));
    for (const ids of groups.values()) yield* ids;
  }

  private episodesCalled(id: string): LedgerEntry[] {
    const tellings = this.all.flatMap(({ ledger, history }) => {
      const attempt = ledger.lastAttempt(id);
      return attempt ? [{ ledger, attempt, past: history.of(id) }] : [];
    });
    const distinct = tellings
      .sort(latestFirst)
      .filter((telling, at) => tellings.findIndex((other) => isSameEpisode(other, telling)) === at);
    this.namesakes += distinct.length - 1;
    return distinct;
  }
}
