// The folder that --agent-source names: its digest, its copy, and what it says that it depends on.
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { cp, readdir, readFile, realpath } from "node:fs/promises";
import { basename, join } from "node:path";
import { z } from "zod";
import { describeIssues } from "../../common/errors.js";
import { isFolder, readOrEmpty } from "../../common/files.js";

/** What a checkout gathers through use. `.env` holds keys. */
const NOT_SOURCE = /^(\.git|\.env|\.?venv|__pycache__|trajectories)$/;

export async function digestOfFolder(folder: string): Promise<string> {
  const hash = createHash("sha256");
  const entries = (await readdir(folder, { withFileTypes: true })).filter(({ name }) => !NOT_SOURCE.test(name));
  for (const entry of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const path = join(folder, entry.name);
    hash.update(`\0${entry.name}\0`);
    if (entry.isDirectory()) hash.update(await digestOfFolder(path));
    else if (entry.isFile()) hash.update(await readFile(path));
  }
  return hash.digest("hex");
}

export async function copySource(source: string, copy: string): Promise<void> {
  const folder = await realpath(source);
  const filter = (path: string): boolean => path === folder || !NOT_SOURCE.test(basename(path));
  await cp(folder, copy, { recursive: true, verbatimSymlinks: true, filter });
}

export const isPythonProject = (folder: string): boolean =>
  ["pyproject.toml", "setup.py"].some((file) => existsSync(join(folder, file)));

const any = z.unknown().optional();
/** Only the keys that bear on what is installed. */
const pyprojectSchema = z.object({
  "build-system": z.object({ requires: z.array(z.string()) }).default({ requires: ["setuptools", "wheel"] }),
  project: z.object({ name: any, dependencies: any, "optional-dependencies": any, dynamic: any }).optional(),
  tool: z.object({ poetry: z.object({ name: any, dependencies: any }).default({}) }).default({ poetry: {} }),
});

async function readPyproject(project: string): Promise<z.output<typeof pyprojectSchema>> {
  const { parse } = await import("smol-toml");
  const parsed = pyprojectSchema.safeParse(parse(await readOrEmpty(join(project, "pyproject.toml"))));
  if (!parsed.success) throw new Error(`pyproject.toml: ${describeIssues(parsed.error)}`);
  return parsed.data;
}

export const buildersOf = async (project: string): Promise<string[]> =>
  (await readPyproject(project))["build-system"].requires;

const DECLARES_NEEDS = /^(setup\.(py|cfg)|requirements|.*requirements.*\.(txt|in))$/;

/** Changes when a Python project's dependencies may have, and not with the rest of its source. */
export async function declaredNeeds(project: string): Promise<unknown[]> {
  const names = (await readdir(project)).filter((name) => DECLARES_NEEDS.test(name));
  const contentOf = (path: string): Promise<string> => (isFolder(path) ? digestOfFolder(path) : readOrEmpty(path));
  return [await readPyproject(project), await Promise.all(names.sort().map((name) => contentOf(join(project, name))))];
}
