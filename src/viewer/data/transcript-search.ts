import { join } from "node:path";
import type Database from "better-sqlite3";
import { type OpenDatabase, openDatabase } from "../../../common/database.js";
import { MIGRATIONS } from "../../../gateway/store/schema.js";
import { SESSIONS_FILE } from "../../../gateway/store/store.js";
import type { EpisodeFacts } from "../../records/facts.js";

const SLICE_MS = 300;
const REMEMBERED_PHRASES = 8;

const holds = (json: string): string => `EXISTS (SELECT 1 FROM json_tree(${json})
  WHERE key IN ('content', 'reasoning', 'arguments') AND instr(lower(atom), lower(@phrase)))`;
const QUERY = `SELECT 1 FROM turns WHERE session_id = @id AND (${holds("call, '$.messages'")} OR ${holds("reply")})`;

/** Finds a phrase in the messages of ended episodes. There is no index, so each call reads on for a short while. */
export class TranscriptSearch {
  private readonly verdicts = new Map<string, Map<string, boolean>>();
  private readonly stores = new Map<string, { file: OpenDatabase; query: Database.Statement }>();

  among(episodes: readonly EpisodeFacts[], phrase: string): { found: EpisodeFacts[]; unsearched: number } {
    const verdicts = this.verdictsOn(phrase);
    const deadline = performance.now() + SLICE_MS;
    let unsearched = 0;
    const found = episodes.filter(({ sessionId: id, sessionFolder, calls }) => {
      if (id === null || sessionFolder === null || calls === null) return false;
      if (verdicts.has(id)) return verdicts.get(id);
      if (unsearched > 0 || performance.now() > deadline) unsearched++;
      else verdicts.set(id, this.queryIn(sessionFolder).get({ id, phrase }) !== undefined);
      return verdicts.get(id);
    });
    return { found, unsearched };
  }

  close(): void {
    for (const { file } of this.stores.values()) file.close();
  }

  private verdictsOn(phrase: string): Map<string, boolean> {
    const verdicts = this.verdicts.get(phrase) ?? new Map<string, boolean>();
    this.verdicts.delete(phrase);
    this.verdicts.set(phrase, verdicts);
    for (const old of [...this.verdicts.keys()].slice(0, -REMEMBERED_PHRASES)) this.verdicts.delete(old);
    return verdicts;
  }

  private queryIn(folder: string): Database.Statement {
    let store = this.stores.get(folder);
    if (!store) {
      const file = openDatabase(join(folder, SESSIONS_FILE), MIGRATIONS, "read");
      store = { file, query: file.db.prepare(QUERY) };
      this.stores.set(folder, store);
    }
    return store.query;
  }
}
