// The sidecar as a folder that runs in any Linux image of this machine's architecture, whatever its C library.

import { chmod, copyFile, mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { digestOf } from "../../../common/digest.js";
import { InputError } from "../../../common/errors.js";
import { cacheFolder, packageFile } from "../../../common/files.js";
import { cachedFolder } from "../../../common/install/cached-folder.js";
import { IMAGE_NODE_OPTIONS } from "../../../sidecar/link/protocol.js";
import { fileNameOf, librariesOf } from "../libraries.js";
import { SIDECAR_FOLDER } from "./backend.js";
import { baseVersion, writeBase } from "./base.js";

/** Gives the folder to show at `SIDECAR_FOLDER`. It is made once, and has an empty `agent` to mount a preset on. */
export async function portableSidecar(): Promise<string> {
  if (process.platform !== "linux")
    throw new InputError("the sidecar is made from this machine's Node, which must be Linux's");
  const bundle = await readFile(packageFile("dist/sidecar.cjs"), "utf8");
  const libraries = new Map((await librariesOf(process.execPath)).map((each) => [fileNameOf(each), each.path]));
  const loader = [...libraries.keys()].find((name) => name.startsWith("ld-"));
  const launcher = `#!/bin/sh\n[ -z "$NODE_OPTIONS" ] || export ${IMAGE_NODE_OPTIONS}="$NODE_OPTIONS"\nunset NODE_OPTIONS\nlib=${SIDECAR_FOLDER}/lib\nexec $lib/${loader} --library-path $lib $lib/node "$@"\n`;
  const folder = join(
    cacheFolder(),
    "sidecars",
    digestOf([bundle, launcher, process.version, [...libraries], await baseVersion()]),
  );
  return cachedFolder(folder, async (work) => {
    for (const name of ["bin", "lib", "agent"]) await mkdir(join(work, name));
    for (const [name, path] of [...libraries, ["node", process.execPath] as const])
      await copyFile(path, join(work, "lib", name));
    await writeBase(join(work, "base"));
    await writeFile(join(work, "bin/node"), launcher);
    await writeFile(join(work, "sidecar.cjs"), bundle);
    for (const part of ["", ...(await readdir(work, { recursive: true }))]) await chmod(join(work, part), 0o755);
  });
}
