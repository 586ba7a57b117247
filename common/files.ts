// Files, folders and programs on this machine.

import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { createReadStream, existsSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { readFile, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export function isFolder(path: string): boolean {
  try {
    return statSync(path).isDirectory();
  } catch {
    return false;
  }
}

export const removeTree = (path: string): Promise<void> => rm(path, { recursive: true, force: true });

export const readOrEmpty = (path: string): Promise<string> => readFile(path, "utf8").catch(() => "");

/** After a crash, the file has either its old text or the new. */
export function replaceFile(path: string, text: string): void {
  writeFileSync(`${path}.partial`, text, { flush: true });
  renameSync(`${path}.partial`, path);
}

export async function digestOfFile(path: string): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 20 })) hash.update(chunk);
  return hash.digest("hex");
}

export function cacheFolder(): string {
  return resolve(
    process.env.ROLLCAGE_CACHE || join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "rollcage"),
  );
}

export function findProgram(name: string): string | undefined {
  return (process.env.PATH ?? "")
    .split(delimiter)
    .map((folder) => join(folder, name))
    .find((file) => existsSync(file));
}

export const runProgram = promisify(execFile);

/** A file that ships with the package, whether this code runs from its source or from dist/. */
export function packageFile(path: string): string {
  let folder = dirname(fileURLToPath(import.meta.url));
  while (!existsSync(join(folder, "package.json")) && folder !== dirname(folder)) folder = dirname(folder);
  return join(folder, path);
}

export const readPackage = (): { version: string; description: string } =>
  JSON.parse(readFileSync(packageFile("package.json"), "utf8"));
