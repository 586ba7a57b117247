import { readFileSync } from "node:fs";
import { type Changes, type Digests, MAX_LENT_BYTES } from "../link/protocol.js";
import { digestOf, Locks, lstat, raw } from "./tree.js";

/**
 * Runs in a sandbox that no agent entered, and gives the changes that make another's files like its own. Past the limit,
 * smallest first, a file that differs is deleted.
 */
export function lendFiles(digests: Digests): Changes {
  const locks = new Locks();
  const files = Object.entries(digests).map(([path, digest]) => ({ path, digest, stats: lstat(path) }));
  let total = 0;
  return files
    .sort((a, b) => (a.stats?.size ?? 0) - (b.stats?.size ?? 0))
    .flatMap(({ path, digest, stats }): Changes => {
      if (!stats?.isFile()) return [{ path, before: null, after: null }];
      const mode = stats.mode & 0o777;
      if (digestOf(path, { mode }, locks) === digest) return [];
      total += stats.size + path.length;
      const base64 = total <= MAX_LENT_BYTES ? readFileSync(raw(path), "base64") : null;
      return [{ path, before: null, after: base64 === null ? null : { kind: "file", mode, base64 } }];
    });
}
