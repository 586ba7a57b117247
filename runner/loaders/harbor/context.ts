// The files that a Dockerfile's COPY can take.
import { posix } from "node:path";
import picomatch from "picomatch";
import type { Entry, TaskFolder } from "./folder.js";

export const CONTEXT_FOLDER = "environment";
const IGNORE_FILES = ["Dockerfile.dockerignore", ".dockerignore"].map((name) => `${CONTEXT_FOLDER}/${name}`);

/** Docker's patterns have no braces or groups, and start at the context's top. */
function matcher(pattern: string): (path: string) => boolean {
  const relative = posix.resolve("/", pattern).slice(1) || "**";
  const escaped = relative.replace(/[(){}|+@!"]/g, "\\$&");
  const isMatch = picomatch(escaped, { dot: true, nonegate: true });
  return (path) => path === relative || isMatch(path);
}

const withParents = (path: string): string[] => (path === "." ? [] : [path, ...withParents(posix.dirname(path))]);

export async function listContext(folder: TaskFolder): Promise<Entry[]> {
  const ignoreFile = IGNORE_FILES.find((path) => folder.has(path));
  const rules = (ignoreFile ? await folder.text(ignoreFile) : "")
    .split("\n")
    .map((line) => line.trim())
    .filter((line) => line !== "" && !line.startsWith("#"))
    .map((line) => ({ keeps: line.startsWith("!"), matches: matcher(line.replace(/^!\s*/, "")) }));
  const isKept = ({ path }: Entry): boolean =>
    rules.findLast(({ matches }) => withParents(path).some(matches))?.keeps ?? true;
  const entries = await folder.list(CONTEXT_FOLDER);
  const kept = new Set(entries.filter(isKept).flatMap(({ path }) => withParents(path)));
  return entries.filter(({ path }) => kept.has(path));
}

export function matchSource(context: readonly Entry[], source: string): Entry[] {
  if (posix.resolve("/", source) === "/") return [{ path: ".", kind: "folder" }];
  const matches = matcher(source.replace(/\*+/g, "*"));
  return context.filter(({ path }) => matches(path));
}

/** What a source gives, each with its place in the destination folder. */
export function contentsOf(context: readonly Entry[], source: Entry): (Entry & { readonly target: string })[] {
  if (source.kind !== "folder") return [{ ...source, target: posix.basename(source.path) }];
  const prefix = source.path === "." ? "" : `${source.path}/`;
  return context
    .filter(({ path }) => path.startsWith(prefix))
    .map((entry) => ({ ...entry, target: entry.path.slice(prefix.length) }));
}
