// Reads what the stores hold of one attempt.

import type { SessionResult } from "../../../common/api.js";
import { sessionResult } from "../../../gateway/store/reports.js";
import { SessionStore } from "../../../gateway/store/store.js";
import { type AttemptKey, Ledger } from "../../../runner/ledger/ledger.js";
import type { EpisodeFacts } from "../../records/facts.js";
import type { HeldSession } from "../../records/session-stores.js";

/** Reads on one snapshot, since a running session gains turns. Undefined when none of the stores holds the session. */
export function inSession<T>(
  { sessionFolder, sessionId }: EpisodeFacts,
  read: (held: HeldSession) => T,
): T | undefined {
  if (sessionFolder === null || sessionId === null) return undefined;
  const store = new SessionStore(sessionFolder, "read");
  try {
    const session = store.session(sessionId);
    return session && store.atomically(() => read({ store, session }));
  } finally {
    store.close();
  }
}

/** Undefined for a session with no runner. */
export function inLedger<T>(facts: EpisodeFacts, read: (ledger: Ledger, key: AttemptKey) => T): T | undefined {
  const { ledgerFolder, episodeId, attempt } = facts;
  if (ledgerFolder === null || episodeId === null || attempt === null) return undefined;
  const ledger = new Ledger(ledgerFolder, "read");
  try {
    return read(ledger, { episodeId, attempt });
  } finally {
    ledger.close();
  }
}

/** The runner's copy of the rows, which it keeps when another gateway holds the session. */
export const copiedResult = (facts: EpisodeFacts): SessionResult | undefined =>
  inLedger(facts, (ledger, key) => ledger.outputs(key)?.session) ?? undefined;

/** Built by the code that builds a trainer's rows. */
export const resultOf = (facts: EpisodeFacts): SessionResult | undefined =>
  inSession(facts, ({ store, session }) => sessionResult(store, session)) ?? copiedResult(facts);
