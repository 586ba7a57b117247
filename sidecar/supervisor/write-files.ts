import { mkdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import type { Files } from "../link/protocol.js";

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
