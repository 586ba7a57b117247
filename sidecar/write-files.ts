import { mkdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

function makeFolder(path: string): void {
  if (path === "." || path === "/") return;
  makeFolder(dirname(path));
  if (statSync(path, { throwIfNoEntry: false })?.isDirectory()) return;
  rmSync(path, { force: true });
  mkdirSync(path);
}

/** Replaces whatever is in the way, so that a link or a pipe that the agent left cannot swallow a grader's file. */
export function writeFiles(files: Readonly<Record<string, string>>): void {
  for (const [path, content] of Object.entries(files)) {
    makeFolder(dirname(path));
    rmSync(path, { recursive: true, force: true });
    writeFileSync(path, content, { flag: "wx", mode: content.startsWith("#!") ? 0o755 : 0o644 });
  }
}
