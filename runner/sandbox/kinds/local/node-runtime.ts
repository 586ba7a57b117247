import { execFile } from "node:child_process";
import { posix } from "node:path";
import { promisify } from "node:util";
import { isReserved, type Mount, SIDECAR } from "./layout.js";

/** The Node that runs us, with those of its shared libraries that are outside the system folders, as conda's are. */
export async function nodeRuntime(): Promise<Mount[]> {
  const { stdout } = await promisify(execFile)("ldd", [process.execPath]).catch(() => ({ stdout: "" }));
  const libraries = [...stdout.matchAll(/^\s*(\S+) => (\/.+) \(0x/gm)].filter(
    ([, , path = "/"]) => !isReserved(posix.normalize(path)),
  );
  const mounts = libraries.map(([, name = "", source = ""]) => {
    // A build that looks beside itself will look beside the sandbox's copy. Any other looks at a fixed path.
    const target = source.includes("/../")
      ? posix.join(SIDECAR.node, "../../lib", name)
      : name.startsWith("/")
        ? name
        : source;
    return { source, target };
  });
  return [{ source: process.execPath, target: SIDECAR.node }, ...mounts];
}
