// Keeps the copies of sessions' results that other gateways hold.
import type { SessionResult } from "../../common/api.js";
import { Slices } from "../../common/async.js";
import type { StoreDatabase } from "../../common/database.js";
import type { BlobReader } from "../../common/stored-bytes.js";
import { type SessionCopy, unpackCopy } from "../task/session-copy.js";

export const COPY_BLOB = "copy/";

const digestIn = (name: string): string => name.slice(COPY_BLOB.length);

export class Copies {
  constructor(private readonly db: StoreDatabase) {}

  async writeParts(episodeId: string, attempt: number, { digests, chunks }: SessionCopy): Promise<void> {
    const { db } = this;
    const slices = new Slices();
    for (const [at, digest] of digests.entries()) {
      await slices.did(chunks[at]?.length ?? 0);
      db.atomically(() => {
        db.sql("INSERT OR IGNORE INTO blobs VALUES (?, ?)").run(digest, chunks[at]);
        db.sql("INSERT OR IGNORE INTO output_blobs VALUES (?, ?, ?)").run(episodeId, attempt, digest);
      });
    }
  }

  read(text: string): SessionResult | undefined {
    return unpackCopy(text, (list) => {
      const parts = list?.map(([digest, end]) => ({ blob: COPY_BLOB + digest, start: 0, end }));
      if (!parts?.every(({ blob }) => this.has(blob)))
        throw new Error("the ledger has lost a part of its rows, its routes or an image");
      return { parts, read: this.blob };
    });
  }

  readonly blob: BlobReader = (name) => {
    const bytes = this.db.sql<Buffer>("SELECT bytes FROM blobs WHERE digest = ?").pluck().get(digestIn(name));
    if (!bytes) throw new Error(`the ledger has lost ${name}`);
    return bytes;
  };

  deleteUnused(): void {
    this.db.sql("DELETE FROM blobs WHERE digest NOT IN (SELECT digest FROM output_blobs)").run();
  }

  private has(name: string): boolean {
    return this.db.sql("SELECT 1 FROM blobs WHERE digest = ?").get(digestIn(name)) !== undefined;
  }
}
