// Reads the stores with plain SQL, so that the checks do not rest on Rollcage's own reader.
import { join } from "node:path";
import Database from "better-sqlite3";

function select(store, file, sql) {
  const db = new Database(join(store, file), { readonly: true });
  const rows = db.prepare(sql).all();
  db.close();
  return rows;
}

const bytesOf = (blob) => new Uint8Array(blob).buffer;

/** Gives every turn, oldest first, and the attempt of each session. */
export function readStores(runnerStore, gatewayStores) {
  const turns = gatewayStores
    .flatMap((store) =>
      select(
        store,
        "sessions.db",
        "SELECT session_id, sampled_ids, logprobs, created_at FROM turns JOIN sessions ON id = session_id",
      ),
    )
    .sort((a, b) => a.created_at - b.created_at)
    .map(({ session_id, sampled_ids, logprobs }) => ({
      session_id,
      ids: new Uint32Array(bytesOf(sampled_ids)),
      logprobs: new Float64Array(bytesOf(logprobs)),
    }));
  const rows = select(runnerStore, "ledger.db", "SELECT * FROM attempts LEFT JOIN outputs USING (episode_id, attempt)");
  const attempts = rows.map(({ agent_result, session: _, ...rest }) => [
    rest.session_id,
    { ...rest, result: JSON.parse(agent_result) },
  ]);
  return { turns, attempts: new Map(attempts) };
}
