// The copy of a session's result that a runner keeps when another gateway holds the session. Its routes and image files
// lie apart from its JSON, in parts that are named by their digests. So an image, or a start that rows share, is kept once.
import { createHash } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { type SessionResult, sessionResultSchema } from "../../common/api.js";
import type { StoreDatabase } from "../../common/database.js";
import { type BlobReader, holdersIn, withStoredData } from "../../common/stored-bytes.js";

/** The runner's thread carries model calls, so it writes this much at a time. */
const PART_BYTES = 256 * 1024;
export const COPY_BLOB = "copy/";

/** For each of `holdersIn` the result. */
type Layout = [digest: string, size: number][][];

const digestIn = (name: string): string => name.slice(COPY_BLOB.length);
const emptied = <Holder extends object>(holder: Holder): object => ({ ...holder, data: "" });

export class Copies {
  constructor(private readonly db: StoreDatabase) {}

  /** Stores its bytes, and gives its JSON. Without bytes there is nothing to wait for. */
  write(episodeId: string, attempt: number, result: SessionResult): string | Promise<string> {
    if (holdersIn(result).length === 0) return JSON.stringify(result);
    const { trajectories, images } = result;
    const rest = {
      ...result,
      trajectories: trajectories.map((row) => ({
        ...row,
        routed_experts: row.routed_experts && emptied(row.routed_experts),
      })),
      images: images && Object.fromEntries(Object.entries(images).map(([digest, file]) => [digest, emptied(file)])),
    };
    return this.writeParts(episodeId, attempt, result).then((layout) => JSON.stringify({ ...rest, layout }));
  }

  /** Takes what `write` gave. The bytes are read on use. */
  read(text: string): SessionResult | undefined {
    const copy: { layout?: Layout } | null = JSON.parse(text);
    if (!copy) return undefined;
    // The schema fills in the fields that an older copy lacks.
    const result = sessionResultSchema.parse(copy);
    for (const [at, holder] of holdersIn(result).entries()) {
      const parts = copy.layout?.[at]?.map(([digest, end]) => ({ blob: COPY_BLOB + digest, start: 0, end }));
      if (!parts?.every(({ blob }) => this.has(blob))) throw new Error("the ledger has lost its routes or an image");
      withStoredData(holder, { parts, read: this.blob });
    }
    return result;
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

  private async writeParts(episodeId: string, attempt: number, result: SessionResult): Promise<Layout> {
    const { db } = this;
    const layout: Layout = [];
    for (const { data } of holdersIn(result)) {
      const parts: Layout[number] = [];
      for (let at = 0; at < data.length; at += PART_BYTES) {
        const bytes = data.subarray(at, at + PART_BYTES);
        const digest = createHash("sha256").update(bytes).digest("hex");
        db.atomically(() => {
          db.sql("INSERT OR IGNORE INTO blobs VALUES (?, ?)").run(digest, bytes);
          db.sql("INSERT OR IGNORE INTO output_blobs VALUES (?, ?, ?)").run(episodeId, attempt, digest);
        });
        parts.push([digest, bytes.length]);
        await setImmediate();
      }
      layout.push(parts);
    }
    return layout;
  }
}
