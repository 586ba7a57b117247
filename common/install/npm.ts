// Installs npm packages into a folder, with no install scripts.
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { findProgram } from "../files.js";
import type { Installer } from "./installer.js";

const FLAGS = ["--ignore-scripts", "--no-audit", "--no-fund", "--include=optional", "--engine-strict=false"];

function runNpm(args: readonly string[], folder: string, installer: Installer): Promise<string> {
  const all = [...args, "--prefix", folder, ...FLAGS];
  if (findProgram("npm")) return installer.run("npm", all);
  // The Python package's Node is not on the PATH, and neither is the npm that comes with it.
  const beside = join(process.execPath, "../../lib/node_modules/npm/bin/npm-cli.js");
  if (!existsSync(beside)) throw new Error("it needs npm, which is not on the PATH");
  return installer.run(process.execPath, [beside, ...all]);
}

export async function npmInstall(packages: readonly string[], folder: string, installer: Installer): Promise<void> {
  await runNpm(["install", ...packages], folder, installer);
}

/** `lock` is the text of a package-lock.json. A download that differs from it is refused. */
export async function npmInstallLocked(lock: string, folder: string, installer: Installer): Promise<void> {
  await writeFile(join(folder, "package-lock.json"), lock);
  await writeFile(join(folder, "package.json"), JSON.stringify(JSON.parse(lock).packages[""]));
  await runNpm(["ci"], folder, installer);
}
