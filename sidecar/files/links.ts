// What a link that the agent left can show to a grader.

import { readdirSync, readlinkSync, realpathSync, type Stats, statSync } from "node:fs";
import { posix } from "node:path";
import { orNothing } from "../system/or-nothing.js";
import type { Test } from "./protection.js";
import { isInside, raw, type Tree } from "./tree.js";

/** As many as Linux follows. */
const MAX_HOPS = 40;
/** Where these lead depends on who follows them. */
const BY_PROCESS = /^\/proc\/.*\/(cwd|root)$/;

const followed = (path: string): Stats | undefined => orNothing(() => statSync(raw(path)));

export const leadsToFolder = (path: string): boolean => followed(path)?.isDirectory() ?? false;

/** Whether a file of the agent's has a guarded path through this link, and an unguarded one of its own. */
export function hidesGuarded(link: string, isGuarded: Test, seen = new Set<string>()): boolean {
  const stats = followed(link);
  const real = stats && orNothing(() => realpathSync.native(raw(link), "latin1"));
  if (!real) return false;
  if (!stats.isDirectory()) return isGuarded(link) && !isGuarded(real);
  const isAnothers = stats.uid !== process.getuid?.() && (stats.mode & 0o002) === 0;
  if (isAnothers || seen.has(real)) return false;
  seen.add(real);
  // A folder that cannot be listed can still be entered.
  const names = orNothing(() => readdirSync(raw(link), "latin1"));
  return names?.some((name) => hidesGuarded(`${link}/${name}`, isGuarded, seen)) ?? true;
}

/** Where a path will lead inside `root`, though its end may not exist yet. Null if that cannot be told. */
export function destinationOf(path: string, root = ""): string | null {
  const rest = path.split("/");
  let reached = "/";
  for (let hops = 0; rest.length > 0 && hops < MAX_HOPS; ) {
    const next = posix.join(reached, rest.shift() ?? "");
    if (BY_PROCESS.test(next)) return null;
    const target = orNothing(() => readlinkSync(raw(root + next), "latin1"));
    if (target === undefined) reached = next;
    else {
      hops++;
      rest.unshift(...target.split("/"));
      if (target.startsWith("/")) reached = "/";
    }
  }
  return reached;
}

/** Whether the link waits for a file of the grader's, or for their folder, where setup left nothing to link to. */
export function awaitsHidden(link: string, hidden: readonly string[], workdir: string, tree: Tree): boolean {
  if (hidden.length === 0) return false;
  const destination = destinationOf(link);
  if (destination === null) return true;
  const isThere = (path: string): boolean => path === destination || isInside(path, destination);
  return (
    hidden.some(isThere) &&
    !isThere(workdir) &&
    ![...tree].some(([path, { kind }]) => kind !== "folder" && isThere(path))
  );
}
