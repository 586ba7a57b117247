// Reads and writes files by byte paths: strings that hold one character for each byte.
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { dirname } from "node:path";
import type { FileNode } from "../link/protocol.js";

export interface Entry {
  readonly kind: FileNode["kind"] | "other";
  readonly mode: number;
  readonly size: number;
  readonly mtimeMs: number;
  readonly ctimeMs: number;
  /** It holds the change time, which a user cannot set. Only a write through a mapping can leave it as it was. */
  readonly stamp: string;
  /** False for what another user keeps from us, which the agent cannot change either. */
  readonly isReadable: boolean;
}

/** By absolute byte path, with parents first. */
export type Tree = Map<string, Entry>;

const OWNER_ALL = 0o700;

export const toBytePath = (text: string): string => Buffer.from(text).toString("latin1");
export const toText = (bytePath: string): string => raw(bytePath).toString();
export const raw = (bytePath: string): Buffer => Buffer.from(bytePath, "latin1");
export const isInside = (path: string, folder: string): boolean => path.startsWith(`${folder}/`);
export const lstat = (path: string): fs.Stats | undefined => fs.lstatSync(raw(path), { throwIfNoEntry: false });

export function stampOf(stats: fs.Stats): string {
  const { size, mtimeMs, ctimeMs, ino, mode } = stats;
  return stats.isDirectory() ? `folder ${mode & 0o777}` : `${ino} ${size} ${mtimeMs} ${ctimeMs}`;
}

export const isReadOnlyMount = (path: string, stats: fs.Stats, parent: fs.Stats): boolean =>
  stats.isDirectory() && stats.dev !== parent.dev && accessError(path, fs.constants.W_OK) === "EROFS";

function entryOf(path: string, stats: fs.Stats): Entry {
  const isReadable = stats.uid === process.getuid?.() || !accessError(path, fs.constants.R_OK);
  const { size, mtimeMs, ctimeMs } = stats;
  const [mode, stamp] = [stats.mode & 0o777, stampOf(stats)];
  if (stats.isDirectory()) return { kind: "folder", mode, size: 0, mtimeMs, ctimeMs, stamp, isReadable };
  const kind = stats.isFile() ? "file" : stats.isSymbolicLink() ? "link" : "other";
  return { kind, mode, size, mtimeMs, ctimeMs, stamp, isReadable };
}

function accessError(path: string, wanted: number): string | undefined {
  try {
    fs.accessSync(raw(path), wanted);
    return undefined;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code;
  }
}

/** Lifts the permissions that an agent took from its own files, and can put them back. */
export class Modes {
  private readonly lifted: [string, number][] = [];

  lift(path: string, mode: number, needed = OWNER_ALL): void {
    if ((mode & needed) === needed) return;
    fs.chmodSync(raw(path), mode | needed);
    this.lifted.push([path, mode]);
  }

  putBack(): void {
    for (const [path, mode] of this.lifted.splice(0).reverse()) fs.chmodSync(raw(path), mode);
  }
}

function namesIn(folder: string): string[] {
  try {
    return fs.readdirSync(raw(folder), "latin1");
  } catch (error) {
    // A service can have removed it.
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return [];
    throw error;
  }
}

/** Follows no link below a root. It leaves out read-only mounts, and git's objects unless `withObjects`. */
export function scan(roots: readonly string[], withObjects: boolean, modes: Modes): Tree {
  const tree: Tree = new Map();
  function visit(folder: string, parent: fs.Stats): void {
    modes.lift(folder, parent.mode & 0o777, 0o500);
    for (const name of namesIn(folder).sort()) {
      const path = `${folder}/${name}`;
      // A service that setup started can be removing files.
      const stats = roots.includes(path) ? undefined : lstat(path);
      if (!stats || (!withObjects && path.endsWith("/.git/objects"))) continue;
      if (isReadOnlyMount(path, stats, parent)) continue;
      const entry = entryOf(path, stats);
      tree.set(path, entry);
      if (entry.kind === "folder" && entry.isReadable) visit(path, stats);
    }
  }
  for (const root of roots.toSorted()) {
    const stats = fs.statSync(raw(root), { throwIfNoEntry: false });
    if (stats?.isDirectory()) visit(root, stats);
  }
  return tree;
}

/** A file's bytes, or a link's target. */
export function contentOf(path: string, { kind, mode }: Entry, modes: Modes): Buffer {
  if (kind === "link") return fs.readlinkSync(raw(path), "buffer");
  modes.lift(path, mode, 0o400);
  return fs.readFileSync(raw(path));
}

const chunk = Buffer.allocUnsafe(2 ** 20);

export function digestOf(path: string, { mode }: Pick<Entry, "mode">, modes: Modes): string {
  modes.lift(path, mode, 0o400);
  const [hash, file] = [createHash("sha256"), fs.openSync(raw(path), "r")];
  for (let size = fs.readSync(file, chunk); size > 0; size = fs.readSync(file, chunk))
    hash.update(chunk.subarray(0, size));
  fs.closeSync(file);
  return hash.digest("base64");
}

export function nodeOf({ kind, mode }: Entry, content: Buffer | undefined): FileNode | null {
  if (kind === "other") return null;
  if (kind === "folder") return { kind, mode };
  if (kind === "link") return { kind, target: content?.toString("latin1") ?? "" };
  return { kind, mode, base64: content?.toString("base64") ?? null };
}

function openParent(path: string): void {
  const parent = dirname(path);
  new Modes().lift(parent, fs.statSync(raw(parent)).mode & 0o777);
}

/** Not `rmSync`, which cannot descend by a name that is not UTF-8, or into a locked folder. */
export function remove(path: string): void {
  const stats = lstat(path);
  if (!stats) return;
  openParent(path);
  if (!stats.isDirectory()) {
    fs.unlinkSync(raw(path));
    return;
  }
  new Modes().lift(path, stats.mode & 0o777);
  for (const name of fs.readdirSync(raw(path), "latin1")) remove(`${path}/${name}`);
  fs.rmdirSync(raw(path));
}

/** Replaces whatever is there, except that a folder keeps what it holds. A new folder is open to its owner. */
export function put(path: string, node: FileNode): void {
  if (node.kind === "folder" && lstat(path)?.isDirectory()) return;
  remove(path);
  openParent(path);
  if (node.kind === "folder") fs.mkdirSync(raw(path), node.mode | OWNER_ALL);
  else if (node.kind === "link") fs.symlinkSync(raw(node.target), raw(path));
  else {
    if (node.base64 === null) throw new Error(`no copy of ${toText(path)} was kept`);
    fs.writeFileSync(raw(path), Buffer.from(node.base64, "base64"), { flag: "wx" });
    fs.chmodSync(raw(path), node.mode);
  }
}
