import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import type { SupervisorConfig } from "../../../sidecar/protocol.js";
import { MAX_BODY_BYTES } from "../../../src/shared/api.js";
import { InputError, messageOf } from "../../../src/shared/errors.js";
import { packageFile } from "../../../src/shared/package-files.js";
import type { SandboxProvider } from "../provider.js";
import { logOf, Sandbox } from "../sandbox.js";
import { Cgroup, type CgroupLimits, type CgroupParents, findCgroupParents, removeLeftoverCgroups } from "./cgroup.js";
import { launch } from "./launch.js";
import { commandWrapper, type Features, type Mount, mountView, SIDECAR, systemView, writableView } from "./layout.js";
import { Staging } from "./staging.js";

export interface LocalOptions extends CgroupLimits {
  /** The size of each writable folder. */
  readonly diskMb: number;
  readonly mounts: readonly Mount[];
  /** Host paths that stay hidden even inside a folder that is shown: the tasks and the store, above all. */
  readonly privatePaths: readonly string[];
}

const NOBODY = 65534;

function findBubblewrap(): string {
  const path = (process.env.PATH ?? "")
    .split(delimiter)
    .map((folder) => join(folder, "bwrap"))
    .find((file) => existsSync(file));
  if (path) return path;
  throw new InputError("the local sandbox needs Linux and bubblewrap; install that package, or run scripts/setup.sh");
}

async function featuresOf(bwrap: string): Promise<Features> {
  const { stdout } = await promisify(execFile)(bwrap, ["--help"]);
  return { sizedTmpfs: stdout.includes("--size"), disableUserns: stdout.includes("--disable-userns") };
}

async function tryOut(provider: SandboxProvider): Promise<void> {
  const sandbox = await Sandbox.create(provider, { workdir: "/workspace", image: null });
  try {
    const result = await sandbox.run("true", { stop: AbortSignal.timeout(30_000) });
    if (result.exitCode !== 0) throw new Error(logOf(result).trim());
  } finally {
    await sandbox.destroy();
  }
}

/** Sandboxes on this machine, made with bubblewrap. One is tried out first: there is no unsandboxed fallback. */
export async function createLocalProvider(options: LocalOptions): Promise<SandboxProvider> {
  const { memoryMb, maxProcesses, diskMb, privatePaths } = options;
  const found = findBubblewrap();
  // Commands can get namespaces of their own only in a sandbox that root did not start.
  const uid = process.getuid?.() === 0 ? NOBODY : undefined;
  const staging = new Staging(uid);
  try {
    await Staging.removeLeftovers();
    const features = await featuresOf(found);
    const bwrap = await staging.reachable(found);
    const sidecar = {
      [SIDECAR.bwrap]: found,
      [SIDECAR.node]: process.execPath,
      [SIDECAR.bundle]: packageFile("dist/sidecar.cjs"),
    };
    const mounts: string[] = [];
    for (const mount of [...Object.entries(sidecar).map(([target, source]) => ({ source, target })), ...options.mounts])
      mounts.push(...mountView(mount, await staging.reachable(mount.source), privatePaths));
    const system = systemView(privatePaths);

    const providerWith = (parents: CgroupParents | null): SandboxProvider => {
      const ulimits = parents ? null : `-u ${maxProcesses} -d ${memoryMb * 1024}`;
      const config: SupervisorConfig = {
        scratch: SIDECAR.scratch,
        wrapper: commandWrapper(features, ulimits),
        maxBodyBytes: MAX_BODY_BYTES,
      };
      return {
        notes: [
          ...(parents
            ? []
            : ["this host gives us no cgroup, so the memory limit holds for each process, not for a whole sandbox"]),
          ...(features.sizedTmpfs ? [] : ["this bubblewrap cannot limit a folder's size, so --disk-mb has no effect"]),
          ...(features.disableUserns ? [] : ["this bubblewrap cannot stop an agent from making user namespaces"]),
        ],
        start: ({ workdir }) =>
          launch({
            bwrap,
            uid,
            view: [...system, ...writableView(workdir, diskMb, features), ...mounts],
            supervisorConfig: JSON.stringify(config),
            cgroup: parents ? new Cgroup(parents) : undefined,
            limits: options,
          }),
        close: () => staging.remove(),
      };
    };

    const parents = await findCgroupParents();
    if (parents) {
      await removeLeftoverCgroups(parents);
      const limited = providerWith(parents);
      if (
        await tryOut(limited).then(
          () => true,
          () => false,
        )
      )
        return limited;
    }
    const plain = providerWith(null);
    await tryOut(plain);
    return plain;
  } catch (error) {
    await staging.remove();
    throw new InputError(
      `the local sandbox does not work here: ${messageOf(error)}\nIt needs unprivileged user namespaces; see docs/sandboxes.md.`,
    );
  }
}
