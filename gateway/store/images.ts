// Image files. Each is stored once, however many turns and sessions show it.
import type { ImageFile } from "../../common/api.js";
import type { StoreDatabase } from "../../common/database.js";
import { type BlobReader, withStoredData } from "../../common/stored-bytes.js";
import type { Image } from "../turn/images.js";

export class ImageTable {
  constructor(private readonly db: StoreDatabase) {}

  add(sessionId: string, image: Image): void {
    this.db.sql("INSERT OR IGNORE INTO session_images VALUES (?, ?)").run(sessionId, image.digest);
    this.addFile(image);
  }

  /** It is no session's until `add`. */
  addFile({ digest, mediaType, width, height, bytes }: Image): void {
    this.db.sql("INSERT OR IGNORE INTO images VALUES (?, ?, ?, ?, ?)").run(digest, mediaType, width, height, bytes);
  }

  /** Only one that the session has shown. */
  get(sessionId: string, digest: string): Image | undefined {
    const query = `SELECT digest, media_type AS mediaType, width, height, bytes
      FROM session_images JOIN images USING (digest) WHERE session_id = ? AND digest = ?`;
    return this.db.sql<Image>(query).get(sessionId, digest);
  }

  count(sessionId: string): number {
    const query = "SELECT count(*) AS count FROM session_images WHERE session_id = ?";
    return this.db.sql<{ count: number }>(query).get(sessionId)?.count ?? 0;
  }

  /** Its bytes are read on use. */
  file(sessionId: string, digest: string, read: BlobReader): ImageFile {
    const query = `SELECT media_type, width, height, length(bytes) AS size
      FROM session_images JOIN images USING (digest) WHERE session_id = ? AND digest = ?`;
    const row = this.db.sql<Omit<ImageFile, "data"> & { size: number }>(query).get(sessionId, digest);
    if (!row) throw new Error(`session ${sessionId} has lost its image ${digest}`);
    const { size, ...facts } = row;
    return withStoredData(facts, { parts: [{ blob: `image/${sessionId}/${digest}`, start: 0, end: size }], read });
  }

  /** Of the session's images, in bytes. */
  size(sessionId: string): number {
    const query = "SELECT total(length(bytes)) FROM session_images JOIN images USING (digest) WHERE session_id = ?";
    return Number(this.db.sql(query).pluck().get(sessionId));
  }

  deleteUnused(): void {
    this.db.sql("DELETE FROM images WHERE digest NOT IN (SELECT digest FROM session_images)").run();
  }
}
