import { readdirSync } from "node:fs";
import { dirname } from "node:path";
import type { Digests, FileNode, Guard, Protection, Restored } from "../link/protocol.js";
import { awaitsHidden, hidesGuarded, leadsToFolder } from "./links.js";
import { guardTest, homeTest, isBytecode, listsTest, rootsOf, sourceOfBytecode, type Test } from "./protection.js";
import { withEarlierSettings } from "./runner-settings.js";
import { changedPaths, readSnapshot, type Snapshot } from "./snapshot.js";
import {
  contentOf,
  digestOf,
  lstat,
  Modes,
  nodeOf,
  put,
  raw,
  remove,
  scan,
  type Tree,
  toBytePath,
  toText,
} from "./tree.js";

const MAX_SETTINGS_BYTES = 2 ** 20;

interface Plan {
  /** What each path is to hold, parents first. Null is nothing. */
  readonly nodes: Map<string, FileNode | null>;
  readonly uncopied: Digests;
  readonly present: Tree;
  /** The files among them, bytecode aside, with those of the home folder last. */
  readonly named: string[];
}

/** Only a service can have made it: it is another user's, or a socket, whose listener has outlived the agent. */
function belongsToService(path: string): boolean {
  const stats = lstat(path);
  return stats !== undefined && (stats.isSocket() || stats.uid !== process.getuid?.());
}

function planOf(snapshot: Snapshot, protection: Protection): Plan {
  const { tree, contents, digests } = snapshot;
  const spec = { ...snapshot.spec, protection, withTexts: false };
  const modes = new Modes();
  const now = scan(rootsOf(spec), spec.withGit, modes);
  const guardsThat = (...kinds: Guard["takes"][]): Test => {
    const tests = protection.guards.flatMap((each) => (kinds.includes(each.takes) ? guardTest(each, spec, tree) : []));
    return (path) => tests.some((test) => test(path));
  };
  const [isGuarded, isBuilt, hasSettings] = [
    guardsThat("all", "old", "new", "kin"),
    guardsThat("built"),
    guardsThat("settings"),
  ];
  const [isListed, isAtHome] = [listsTest(protection.lists, spec), homeTest(spec)];
  const hasLists = protection.lists.length > 0;
  const hidden = protection.hidden.map(toBytePath);

  const isBadLink = (path: string): boolean => {
    if (now.get(path)?.kind !== "link") return false;
    if (awaitsHidden(path, hidden, toBytePath(spec.workdir), tree)) return true;
    if (!leadsToFolder(path)) return false;
    // Behind a link, files can have a protected path without our seeing them.
    return (
      hasLists || (protection.guards.length > 0 && hidesGuarded(path, (each) => isGuarded(each) || hasSettings(each)))
    );
  };
  const goesBackWhole = (path: string): boolean =>
    isAtHome(path)
      ? !belongsToService(path)
      : isListed(path) ||
        isGuarded(path) ||
        (isBytecode(path) && (hasLists || isGuarded(sourceOfBytecode(path)))) ||
        isBadLink(path);

  const earlier = (path: string): FileNode | null => {
    const was = tree.get(path);
    return !was || (was.kind === "file" && isBytecode(path)) ? null : nodeOf(was, contents.get(path));
  };
  /** Undefined leaves the file as it is. */
  const merged = (path: string): FileNode | null | undefined => {
    const [is, before] = [now.get(path), tree.has(path) ? contents.get(path) : ""];
    if (is?.kind !== "file" || is.size > MAX_SETTINGS_BYTES || before === undefined) return earlier(path);
    const later = contentOf(path, is, modes).toString();
    const text = withEarlierSettings(path, before.toString(), later);
    if (text === later) return undefined;
    return text === undefined ? earlier(path) : nodeOf(is, Buffer.from(text));
  };

  const nodes: Plan["nodes"] = new Map();
  const uncopied: Digests = {};
  const matters = (path: string): boolean => goesBackWhole(path) || hasSettings(path) || isBuilt(path);
  for (const path of changedPaths(snapshot, now, modes, matters)) {
    const node = goesBackWhole(path) ? earlier(path) : isBuilt(path) ? null : merged(path);
    if (node?.kind === "file" && node.base64 === null && isAtHome(path)) {
      const is = now.get(path);
      const digest = is?.kind === "file" && is.mode === node.mode ? digestOf(path, is, modes) : null;
      if (digest !== digests.get(path)) uncopied[path] = digest;
    } else if (node !== undefined) nodes.set(path, node);
  }
  // `sed -i` and `git stash` write files that they do not change.
  const differs = (path: string): boolean => {
    const [is, node] = [now.get(path), nodes.get(path)];
    if (is?.kind !== "file" || node?.kind !== "file" || node.base64 === null || is.mode !== node.mode) return true;
    const content = Buffer.from(node.base64, "base64");
    return is.size !== content.length || !content.equals(contentOf(path, is, modes));
  };
  const files = [...[...nodes.keys()].filter(differs), ...Object.keys(uncopied)].filter(
    (path) => !isBytecode(path) && !isBuilt(path) && (now.get(path) ?? tree.get(path))?.kind !== "folder",
  );
  const named = [...files.filter((path) => !isAtHome(path)), ...files.filter(isAtHome)].map(toText);
  return { nodes, uncopied, named, present: now };
}

/** The files that the snapshot's guards would put back. */
export function listGuarded(): string[] {
  const snapshot = readSnapshot();
  return planOf(snapshot, snapshot.spec.protection).named;
}

/** Files get the present time, or what was built from the agent's version would seem up to date. */
export function restoreProtected(protection: Protection): Restored {
  const snapshot = readSnapshot();
  const { nodes, uncopied, named, present } = planOf(snapshot, protection);
  for (const [path, node] of [...nodes].reverse()) {
    // What is gone already is left, since its path can lead through a link of the agent's.
    const is = present.get(path);
    // A new folder stays for the sake of files in it that no pattern takes.
    if (!node && is && !(is.kind === "folder" && readdirSync(raw(path)).length > 0)) remove(path);
  }
  const putFolderBack = (path: string): void => {
    const was = snapshot.tree.get(path);
    if (was?.kind !== "folder") return;
    putFolderBack(dirname(path));
    put(path, { kind: "folder", mode: was.mode });
  };
  for (const [path, node] of nodes) {
    if (!node) continue;
    putFolderBack(dirname(path));
    put(path, node);
  }
  for (const path of Object.keys(uncopied)) putFolderBack(dirname(path));
  return { paths: named, uncopied };
}
