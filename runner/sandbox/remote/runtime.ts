// The sidecar as a folder that runs in any Linux image of this machine's architecture, whatever its C library.
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { chmod, copyFile, mkdir, mkdtemp, readFile, rename, rm, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { digestOf } from "../../../common/digest.js";
import { InputError } from "../../../common/errors.js";
import { cacheFolder, packageFile } from "../../../common/files.js";
import { IMAGE_NODE_OPTIONS } from "../../../sidecar/link/protocol.js";
import { SIDECAR_FOLDER } from "./backend.js";

/** A program's loader and libraries, by the name that each is asked for. */
export async function librariesOf(program: string): Promise<Map<string, string>> {
  const { stdout } = await promisify(execFile)("ldd", [program]);
  const found = stdout.matchAll(/^\s*(?:(\S+) => )?(\/.+) \(0x/gm);
  return new Map([...found].map(([, name, path = ""]) => [basename(name ?? path), path]));
}

/** Gives the folder to show at `SIDECAR_FOLDER`. It is made once, and has an empty `agent` to mount a preset on. */
export async function portableSidecar(): Promise<string> {
  if (process.platform !== "linux")
    throw new InputError("the sidecar is made from this machine's Node, which must be Linux's");
  const bundle = await readFile(packageFile("dist/sidecar.cjs"), "utf8");
  const libraries = await librariesOf(process.execPath);
  const loader = [...libraries.keys()].find((name) => name.startsWith("ld-"));
  const launcher = `#!/bin/sh\n[ -z "$NODE_OPTIONS" ] || export ${IMAGE_NODE_OPTIONS}="$NODE_OPTIONS"\nunset NODE_OPTIONS\nlib=${SIDECAR_FOLDER}/lib\nexec $lib/${loader} --library-path $lib $lib/node "$@"\n`;
  const folder = join(cacheFolder(), "sidecars", digestOf([bundle, launcher, process.version, [...libraries]]));
  if (existsSync(folder)) return folder;

  await mkdir(dirname(folder), { recursive: true });
  const work = await mkdtemp(`${folder}.`);
  try {
    for (const name of ["bin", "lib", "agent"]) await mkdir(join(work, name));
    for (const [name, path] of [...libraries, ["node", process.execPath] as const])
      await copyFile(path, join(work, "lib", name));
    await writeFile(join(work, "bin/node"), launcher);
    await writeFile(join(work, "sidecar.cjs"), bundle);
    const parts = [
      "",
      "bin",
      "lib",
      "agent",
      "bin/node",
      "sidecar.cjs",
      ...["node", ...libraries.keys()].map((name) => `lib/${name}`),
    ];
    for (const part of parts) await chmod(join(work, part), 0o755);
    // Another process may have got there first.
    await rename(work, folder).catch((error: unknown) => {
      if (!existsSync(folder)) throw error;
    });
  } finally {
    await rm(work, { recursive: true, force: true });
  }
  return folder;
}
