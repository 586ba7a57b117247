// Several gateways' stores, read as one. Some can be copies of others, taken at any time.
import { type SessionRecord, SessionStore } from "../../gateway/store/store.js";
import type { AttemptRecord } from "../../runner/ledger/ledger.js";

export interface HeldSession {
  readonly store: SessionStore;
  readonly session: SessionRecord;
}

const turnCount = ({ store, session }: HeldSession): number => store.usage(session.id).turns;
const fullestFirst = (a: HeldSession, b: HeldSession): number =>
  Number(b.session.finalized) - Number(a.session.finalized) || turnCount(b) - turnCount(a);

export class SessionStores {
  private readonly stores: SessionStore[] = [];

  add(folder: string): void {
    this.stores.push(new SessionStore(folder, "read"));
  }

  of({ sessionId, gateway, rowCount }: AttemptRecord): HeldSession | undefined {
    const [held] = this.copiesOf(sessionId ?? "").sort(fullestFirst);
    // The ledger has rows from the session's end, so this is an earlier copy, which can lack turns.
    return gateway !== null && rowCount && !held?.session.finalized ? undefined : held;
  }

  /** Each session once, as its fullest copy. */
  *all(): Generator<HeldSession> {
    for (const store of this.stores)
      for (const { id } of store.sessions()) {
        const copies = this.copiesOf(id);
        if (copies[0]?.store === store) yield* copies.sort(fullestFirst).slice(0, 1);
      }
  }

  close(): void {
    for (const store of this.stores) store.close();
  }

  private copiesOf(id: string): HeldSession[] {
    return this.stores.flatMap((store) => {
      const session = store.session(id);
      return session ? [{ store, session }] : [];
    });
  }
}
