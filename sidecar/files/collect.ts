import { readFileSync } from "node:fs";
import { type Changes, type Digests, MAX_LENT_BYTES } from "../link/protocol.js";
import { historyPaths, readBlobs } from "./git.js";
import { changedPaths, readSnapshot, type Snapshot } from "./snapshot.js";
import { contentOf, digestOf, isInside, lstat, Modes, nodeOf, raw, scan, type Tree, toBytePath } from "./tree.js";

const CACHE = /\/(__pycache__|\.pytest_cache|\.mypy_cache|\.ruff_cache)(\/|$)/;
const GIT = /\/\.git(\/|$)/;
/** What a change costs besides its path and its content. */
const CHANGE_BYTES = 100;

/** They are only for people and judges to read, so those that are lost, or past the limit, are done without. */
function earlierContents(snapshot: Snapshot, paths: readonly string[], maxBytes: number): Map<string, Buffer> {
  const { spec, tree, contents, blobs } = snapshot;
  let total = 0;
  const fitting = paths.filter((path) => {
    const size = contents.has(path) || blobs.has(path) ? (tree.get(path)?.size ?? 0) : Number.POSITIVE_INFINITY;
    if (total + size > maxBytes) return false;
    total += size;
    return true;
  });
  const ids = fitting.flatMap((path) => (contents.has(path) ? [] : (blobs.get(path) ?? [])));
  const stored = readBlobs(spec.workdir, ids);
  return new Map(
    fitting.flatMap((path) => {
      const content = contents.get(path) ?? stored.get(blobs.get(path) ?? "");
      // A filter or a line-ending rule makes a blob differ from its file.
      return content && content.length === tree.get(path)?.size ? [[path, content]] : [];
    }),
  );
}

function checkSize(paths: readonly string[], now: Tree, maxBytes: number): void {
  const bytes = paths.reduce((sum, path) => sum + CHANGE_BYTES + 2 * path.length + (now.get(path)?.size ?? 0), 0);
  const mb = (count: number): number => Math.ceil((10 * count) / 2 ** 20) / 10;
  if (bytes > maxBytes) throw new Error(`the changes take ${mb(bytes)} MB, and --max-diff-mb is ${mb(maxBytes)}`);
}

/** What differs from the snapshot, with new, binary and ignored files, whether or not the agent committed them. */
export function collectChanges(maxBytes: number): Changes {
  const snapshot = readSnapshot();
  const { spec, tree } = snapshot;
  const [workdir, folders] = [toBytePath(spec.workdir), spec.folders.map(toBytePath)];
  const isWork = (path: string): boolean => {
    const folder = folders.find((each) => isInside(path, each));
    const inside = folder === undefined ? undefined : path.slice(folder.length);
    return inside !== undefined && !CACHE.test(inside) && (spec.withGit || !GIT.test(inside));
  };
  const modes = new Modes();
  try {
    const now = scan(folders, spec.withGit, modes);
    const changed = new Set(changedPaths(snapshot, now, modes, isWork));
    const history = new Set(
      [...changed].some((path) => GIT.test(path)) && spec.withGit ? historyPaths(now, modes).filter(isWork) : [],
    );
    const paths = [...new Set([...changed, ...history])].sort();
    checkSize(paths, now, maxBytes);
    const earlier = earlierContents(snapshot, paths, maxBytes);
    return paths.flatMap((path) => {
      const [was, is] = [tree.get(path), now.get(path)];
      const hasContent = is?.kind === "file" || is?.kind === "link";
      const after = is ? nodeOf(is, hasContent ? contentOf(path, is, modes) : undefined) : null;
      const before = changed.has(path) ? (was ? nodeOf(was, earlier.get(path)) : null) : after;
      if (JSON.stringify(before) === JSON.stringify(after) && !history.has(path)) return [];
      const relative = isInside(path, workdir) ? path.slice(workdir.length + 1) : path;
      return { path: relative, before, after, ...(is?.kind === "file" && { mtimeMs: is.mtimeMs }) };
    });
  } finally {
    modes.putBack();
  }
}

/**
 * Runs in a sandbox that no agent entered, and gives the changes that make another's files like its own. Past the limit,
 * smallest first, a file that differs is deleted.
 */
export function lendFiles(digests: Digests): Changes {
  const modes = new Modes();
  const files = Object.entries(digests).map(([path, digest]) => ({ path, digest, stats: lstat(path) }));
  let total = 0;
  return files
    .sort((a, b) => (a.stats?.size ?? 0) - (b.stats?.size ?? 0))
    .flatMap(({ path, digest, stats }): Changes => {
      if (!stats?.isFile()) return [{ path, before: null, after: null }];
      const mode = stats.mode & 0o777;
      if (digestOf(path, { mode }, modes) === digest) return [];
      total += stats.size + path.length;
      const base64 = total <= MAX_LENT_BYTES ? readFileSync(raw(path), "base64") : null;
      return [{ path, before: null, after: base64 === null ? null : { kind: "file", mode, base64 } }];
    });
}
