import { posix } from "node:path";
import picomatch from "picomatch/posix.js";
import type { Guard, SnapshotSpec } from "../link/protocol.js";
import { isInside, type Tree, toBytePath } from "./tree.js";

const SCRATCH_FOLDERS = ["/tmp", "/var/tmp", "/dev/shm"];

export type Test = (path: string) => boolean;

function split(pattern: string, { workdir, home }: SnapshotSpec): [base: string, glob: string] {
  if (pattern.startsWith("~/")) return [home, pattern.slice(2)];
  return pattern.startsWith("/") ? ["", pattern.slice(1)] : [workdir, pattern];
}

/** A pattern that takes a folder takes all that is in it. */
function testOf(pattern: string, spec: SnapshotSpec): Test {
  const [base = "", glob = ""] = split(pattern, spec).map(toBytePath);
  const name = glob.replace(/^(\.(\/|$))+|\/+$/g, "") || "**";
  // The flag lets a wildcard take a line break, which a file's name can hold.
  const matches = picomatch([name, `${name}/**`], { dot: true, nonegate: true, flags: "s" });
  return (path) => isInside(path, base) && matches(path.slice(base.length + 1));
}

/** Whether one of the lists takes an absolute byte path. */
export function listsTest(lists: readonly (readonly string[])[], spec: SnapshotSpec): Test {
  const tests = lists.map((patterns): Test => {
    const taken = patterns.filter((each) => !each.startsWith("!")).map((each) => testOf(each, spec));
    const spared = patterns.filter((each) => each.startsWith("!")).map((each) => testOf(each.slice(1), spec));
    return (path) => taken.some((test) => test(path)) && !spared.some((test) => test(path));
  });
  return (path) => tests.some((test) => test(path));
}

export function homeTest(spec: SnapshotSpec): Test {
  const isTaken = listsTest([spec.protection.home], spec);
  const work = spec.folders.map(toBytePath);
  return (path) => isTaken(path) && !work.some((folder) => path === folder || isInside(path, folder));
}

/** A guard's test, given the files that setup left. */
export function guardTest({ patterns, takes }: Guard, spec: SnapshotSpec, tree: Tree): Test {
  const matches = listsTest([patterns], spec);
  const mayChange = new Set(spec.protection.mayChange.map(toBytePath));
  const mayAdd = new Set(spec.protection.mayAdd.map(toBytePath));
  // An exception for one test file must not admit new ones.
  const isKin = listsTest([patterns.filter((each) => !each.startsWith("!") || each.startsWith("!**/"))], spec);
  const hasKin = (): boolean => [...tree].some(([path, { kind }]) => kind !== "folder" && isKin(path));
  const takesNew = takes === "kin" ? hasKin() : takes !== "old";
  return (path) =>
    (tree.has(path) ? takes !== "new" : takesNew && !mayAdd.has(path)) && !mayChange.has(path) && matches(path);
}

/** The home and scratch folders are no part of the agent's work, and are watched only for a pattern's sake. */
export function rootsOf(spec: SnapshotSpec): string[] {
  const { lists, guards, home, hidden } = spec.protection;
  const watchesWork = spec.withTexts || lists.length + guards.length + hidden.length > 0;
  const starts = [...lists.flat(), ...guards.flatMap(({ patterns }) => patterns), ...home]
    .filter((pattern) => /^~?\//.test(pattern))
    .map((pattern) => split(pattern, spec))
    .map(([base, glob]) => posix.join("/", base, picomatch.scan(glob).base, "/"));
  const named = [spec.home, ...SCRATCH_FOLDERS].filter((folder) =>
    starts.some((start) => isInside(start, folder) || `${folder}/`.startsWith(start)),
  );
  return [...new Set([...(watchesWork ? spec.folders : []), ...named])].map(toBytePath);
}

/** Python would load it in place of a source file that looks untouched. */
export const isBytecode = (path: string): boolean => path.endsWith(".pyc");

export const sourceOfBytecode = (path: string): string =>
  path.replace(/\/__pycache__(\/[^/.]*)[^/]*$/, "$1.pyc").slice(0, -1);
