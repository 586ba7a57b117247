// The files as setup left them. The supervisor keeps it in a file that the agent cannot reach.
import { readFileSync, statfsSync, writeFileSync } from "node:fs";
import { deserialize, serialize } from "node:v8";
import { deflateSync, inflateSync } from "node:zlib";
import { SNAPSHOT_FD, type SnapshotSpec } from "../link/protocol.js";
import { cleanBlobs } from "./git.js";
import { homeTest, isBytecode, listsTest, rootsOf } from "./protection.js";
import { contentOf, digestOf, type Entry, isInside, lstat, Modes, raw, scan, type Tree, toBytePath } from "./tree.js";

const PROTECTED_BYTES = 32 * 2 ** 20;
const TEXT_BYTES = 4 * 2 ** 20;
/** A home folder can hold gigabytes of caches. What programs rewrite there is small, and near the top. */
const HOME_COPIES = { files: 1000, bytes: 8 * 2 ** 20, bytesEach: 2 ** 20 };
/** The file systems tmpfs and overlay. */
const MAY_BE_IN_MEMORY = [0x01021994, 0x794c7630];
const AGE_MARGIN_MS = 1000;
const NOT_WORTH_A_TEXT = /\/(\.git|node_modules|site-packages|__pycache__)\//;

export interface Snapshot {
  readonly spec: SnapshotSpec;
  readonly tree: Tree;
  /** Of links, of protected files and of other small ones, as far as there is room. */
  readonly contents: Map<string, Buffer>;
  /** The names of other files' contents in the work folder's repository. */
  readonly blobs: Map<string, string>;
  /** Of the files whose stamps cannot be relied on. */
  readonly digests: Map<string, string>;
}

function eachThatStays<T>(files: readonly [string, Entry][], read: (path: string, entry: Entry) => T): Map<string, T> {
  return new Map(
    files.flatMap(([path, entry]) => {
      try {
        return [[path, read(path, entry)]];
      } catch (error) {
        // A service that setup started can be removing files.
        if (lstat(path)) throw error;
        return [];
      }
    }),
  );
}

/**
 * In memory, a write through a mapping changes none of a file's times. A file that setup did not write lies on a disk,
 * or in an overlay's lower layer, which it leaves when it is opened for writing.
 */
function digestsOf(files: readonly [string, Entry][], spec: SnapshotSpec, modes: Modes): Map<string, string> {
  const setupStart = performance.timeOrigin - spec.ageMs - AGE_MARGIN_MS;
  const roots = rootsOf(spec).filter((root) => lstat(root) && MAY_BE_IN_MEMORY.includes(statfsSync(raw(root)).type));
  const doubtful = files.filter(
    ([path, { ctimeMs }]) => ctimeMs >= setupStart && roots.some((root) => isInside(path, root)),
  );
  return eachThatStays(doubtful, (path, entry) => digestOf(path, entry, modes));
}

function firstWithin(files: readonly [string, Entry][], bytes: number): [string, Entry][] {
  let total = 0;
  return files.filter(([, { size }]) => {
    total += size;
    return total <= bytes;
  });
}

const smallestWithin = (files: readonly [string, Entry][], bytes: number): [string, Entry][] =>
  firstWithin(
    files.toSorted(([, a], [, b]) => a.size - b.size),
    bytes,
  );

function nearestTheTop(files: readonly [string, Entry][]): [string, Entry][] {
  const small = files.flatMap((file) =>
    file[1].size <= HOME_COPIES.bytesEach ? { file, depth: file[0].split("/").length } : [],
  );
  const nearest = small.sort((a, b) => a.depth - b.depth).slice(0, HOME_COPIES.files);
  return firstWithin(
    nearest.map(({ file }) => file),
    HOME_COPIES.bytes,
  );
}

export function takeSnapshot(spec: SnapshotSpec): void {
  const modes = new Modes();
  const workdir = toBytePath(spec.workdir);
  const tree = scan(rootsOf(spec), spec.withGit, modes);
  const inRepository = spec.withTexts && tree.has(`${workdir}/.git`) ? cleanBlobs(spec.workdir) : [];
  const blobs = new Map([...inRepository].map(([path, id]) => [`${workdir}/${path}`, id]));

  const { lists, guards } = spec.protection;
  const isAtHome = homeTest(spec);
  const needingCopies = guards.flatMap(({ patterns, takes }) =>
    takes === "new" || takes === "built" ? [] : [patterns],
  );
  const isProtected = listsTest([...lists, ...needingCopies], spec);
  const isGuarded = listsTest(
    guards.map(({ patterns }) => patterns),
    spec,
  );
  const files = [...tree].filter(([, { kind, isReadable }]) => kind === "file" && isReadable);
  const guarded = files.filter(([path]) => !isBytecode(path) && isProtected(path));
  const wantsText = ([path]: [string, Entry]): boolean =>
    spec.withTexts && isInside(path, workdir) && !blobs.has(path) && !NOT_WORTH_A_TEXT.test(path);
  const kept = new Map([
    ...[...tree].filter(([, { kind }]) => kind === "link"),
    ...smallestWithin(guarded, PROTECTED_BYTES),
    ...smallestWithin(files.filter(wantsText), TEXT_BYTES),
    ...nearestTheTop(files.filter(([path]) => !isBytecode(path) && isAtHome(path))),
  ]);
  const contents = eachThatStays([...kept], (path, entry) => contentOf(path, entry, modes));
  const digests = digestsOf(
    files.filter(
      ([path]) => spec.withTexts || isAtHome(path) || isProtected(path) || isGuarded(path) || isBytecode(path),
    ),
    spec,
    modes,
  );
  modes.putBack();
  const snapshot: Snapshot = { spec, tree, contents, blobs, digests };
  writeFileSync(SNAPSHOT_FD, deflateSync(serialize(snapshot), { level: 1 }));
}

export const readSnapshot = (): Snapshot => deserialize(inflateSync(readFileSync(SNAPSHOT_FD)));

/** Those of the paths that `matters` takes, parents first. */
export function changedPaths(
  { tree, digests }: Snapshot,
  now: Tree,
  modes: Modes,
  matters: (path: string) => boolean,
): string[] {
  const isChanged = (path: string): boolean => {
    const entry = now.get(path);
    if (!entry || entry.stamp !== tree.get(path)?.stamp) return matters(path);
    return digests.has(path) && matters(path) && digestOf(path, entry, modes) !== digests.get(path);
  };
  return [...new Set([...tree.keys(), ...now.keys()])].filter(isChanged).sort();
}
