// Shows changes in git's format. It is for reading: a fresh sandbox gets the changes themselves.
import { isUtf8 } from "node:buffer";
import { structuredPatch } from "diff";
import type { Changes, FileNode } from "../../sidecar/link/protocol.js";

type Leaf = Exclude<FileNode, { kind: "folder" }>;

/** Finding the shortest diff takes quadratic time. Past this, files are shown as replaced whole. */
const SEARCH_MS = 1000;

const leaf = (node: FileNode | null): Leaf | null => (node?.kind === "folder" ? null : node);
const modeOf = (node: Leaf): string => (node.kind === "link" ? "120000" : node.mode & 0o100 ? "100755" : "100644");

function contentOf(node: Leaf | null): Buffer | null {
  if (node?.kind === "link") return Buffer.from(node.target, "latin1");
  return node?.base64 === null ? null : Buffer.from(node?.base64 ?? "", "base64");
}

function quote(bytePath: string): string {
  const escaped = bytePath.replace(/[^!#-[\]-~]/g, (char) =>
    char === " " ? char : `\\${char.charCodeAt(0).toString(8).padStart(3, "0")}`,
  );
  return /[ \\]/.test(escaped) ? `"${escaped}"` : escaped;
}

function replacement(before: string, after: string): string[] {
  const [removed = [], added = []] = [before, after].map((text) => text.match(/[^\n]*\n|[^\n]+/g) ?? []);
  const marked = (sign: string, lines: readonly string[]): string[] =>
    lines.map((line) => sign + (line.endsWith("\n") ? line.slice(0, -1) : `${line}\n\\ No newline at end of file`));
  const range = ({ length }: readonly string[]): string => `${Math.min(length, 1)},${length}`;
  return [`@@ -${range(removed)} +${range(added)} @@`, ...marked("-", removed), ...marked("+", added)];
}

function hunks(before: string, after: string, deadline: number): string[] {
  const timeout = deadline - performance.now();
  const isWorthIt = before && after && timeout > 0;
  const patch = isWorthIt ? structuredPatch("", "", before, after, "", "", { context: 3, timeout }) : undefined;
  if (!patch) return replacement(before, after);
  return patch.hunks.flatMap(({ oldStart, oldLines, newStart, newLines, lines }) => [
    `@@ -${oldStart},${oldLines} +${newStart},${newLines} @@`,
    ...lines,
  ]);
}

function modeLines(before: Leaf | null, after: Leaf | null): string[] {
  if (before && after)
    return modeOf(before) === modeOf(after) ? [] : [`old mode ${modeOf(before)}`, `new mode ${modeOf(after)}`];
  return [
    ...(before ? [`deleted file mode ${modeOf(before)}`] : []),
    ...(after ? [`new file mode ${modeOf(after)}`] : []),
  ];
}

function fileDiff(path: string, before: Leaf | null, after: Leaf | null, deadline: number): string[] {
  if (before && after && before.kind !== after.kind)
    return [...fileDiff(path, before, null, deadline), ...fileDiff(path, null, after, deadline)];
  const [a, b] = [quote(`a/${path}`), quote(`b/${path}`)];
  const modes = modeLines(before, after);
  const head = [`diff --git ${a} ${b}`, ...modes];
  const [was, is] = [contentOf(before), contentOf(after) ?? Buffer.alloc(0)];
  if (was?.equals(is)) return modes.length > 0 ? head : [];

  const [from, to] = [before ? a : "/dev/null", after ? b : "/dev/null"];
  if ([was, is].some((content) => content && (content.includes(0) || !isUtf8(content))))
    return [...head, `Binary files ${from} and ${to} differ`];
  const note = was ? [] : ["# The earlier text was not kept, so all of the new one follows."];
  return [...head, ...note, `--- ${from}`, `+++ ${to}`, ...hunks(was?.toString() ?? "", is.toString(), deadline)];
}

export function unifiedDiff(changes: Changes): string {
  const deadline = performance.now() + SEARCH_MS;
  return changes
    .flatMap(({ path, before, after }) => fileDiff(path, leaf(before), leaf(after), deadline))
    .map((line) => `${line}\n`)
    .join("");
}
