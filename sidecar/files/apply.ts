// Writes files that the host sends: an agent's changes, or a task's own.
import { chmodSync, mkdirSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Changes, Files } from "../link/protocol.js";
import { lstat, put, raw, remove } from "./tree.js";

/** The files' times are spread over so much of the past, which is less than this program takes to start. */
const SPREAD_MS = 10;

/** Python's bytecode knows its source by the size and the second, so a quick edit must not seem to be none. */
async function leaveSetupsSecond(changes: Changes): Promise<void> {
  const second = Math.floor((Date.now() - SPREAD_MS) / 1000);
  const seemsSame = ({ path, after }: Changes[number]): boolean => {
    if (after?.kind !== "file" || !path.endsWith(".py")) return false;
    const was = lstat(path);
    return was?.size === Buffer.byteLength(after.base64 ?? "", "base64") && Math.floor(was.mtimeMs / 1000) >= second;
  };
  if (changes.some(seemsSame)) await sleep((second + 1) * 1000 + 2 * SPREAD_MS - Date.now());
}

/** A build tool must still see which sources were edited after their last build. */
function keepOrderOfTimes(changes: Changes): void {
  const files = changes.filter(({ after }) => after?.kind === "file");
  const times = [...new Set(files.map(({ mtimeMs = 0 }) => mtimeMs))].sort((a, b) => b - a);
  const now = Date.now();
  const seconds = new Map(times.map((time, at) => [time, (now - (SPREAD_MS * at) / times.length) / 1000]));
  for (const { path, mtimeMs = 0 } of files) utimesSync(raw(path), now / 1000, seconds.get(mtimeMs) ?? 0);
}

/** Runs in the work folder. It writes whole files, so there is no patch that could fail to fit. */
export async function applyChanges(changes: Changes): Promise<void> {
  for (const { path, after } of changes) if (!after) remove(path);
  await leaveSetupsSecond(changes);
  for (const { path, after } of changes) if (after) put(path, after);
  keepOrderOfTimes(changes);
  for (const { path, after } of changes.toReversed()) if (after?.kind === "folder") chmodSync(raw(path), after.mode);
}

function makeFolder(path: string): void {
  if (path === "." || path === "/") return;
  makeFolder(dirname(path));
  if (statSync(path, { throwIfNoEntry: false })?.isDirectory()) return;
  rmSync(path, { force: true });
  mkdirSync(path);
}

/** Replaces whatever is in the way, so that a link or a pipe that the agent left cannot swallow a grader's file. */
export function writeFiles(files: Files): void {
  for (const [path, file] of Object.entries(files)) {
    makeFolder(dirname(path));
    rmSync(path, { recursive: true, force: true });
    const isText = typeof file === "string";
    const mode = (isText ? file.startsWith("#!") : file.executable) ? 0o755 : 0o644;
    writeFileSync(path, isText ? file : Buffer.from(file.base64, "base64"), { flag: "wx", mode });
  }
}
