import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { SupervisorConfig } from "../../../sidecar/protocol.js";
import { MAX_BODY_BYTES } from "../../../src/shared/api.js";
import { InputError, messageOf } from "../../../src/shared/errors.js";
import { packageFile } from "../../../src/shared/package-files.js";
import { findProgram } from "../../find-program.js";
import { AGENT_FOLDER, type AgentNeeds, type SandboxProvider } from "../provider.js";
import { logOf, Sandbox } from "../sandbox.js";
import { Cgroup, type CgroupLimits, type CgroupParents, findCgroupParents, removeLeftoverCgroups } from "./cgroup.js";
import { launch } from "./launch.js";
import {
  commandWrapper,
  type Features,
  isReserved,
  type Mount,
  mountView,
  realPaths,
  SIDECAR,
  systemView,
  writableView,
} from "./layout.js";
import { nodeRuntime } from "./node-runtime.js";
import { Staging } from "./staging.js";

export interface LocalOptions extends CgroupLimits {
  /** The size of each writable folder. */
  readonly diskMb: number;
  readonly mounts: readonly Mount[];
  /** Host paths that stay hidden even inside a folder that is shown: the tasks and the store, above all. */
  readonly privatePaths: readonly string[];
  readonly agent?: AgentNeeds | undefined;
}

const NOBODY = 65534;
/** How a host says that we may not make a cgroup, or move a process into it. */
const CGROUP_REFUSALS = ["EACCES", "EPERM", "EROFS", "ENOENT", "EBUSY", "ENOTSUP", "EINVAL"];

function findBubblewrap(): string {
  const path = findProgram("bwrap");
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

/** What all of a provider's sandboxes share. */
interface Host {
  readonly bwrap: string;
  readonly uid: number | undefined;
  readonly features: Features;
  readonly system: readonly string[];
  readonly mounts: readonly string[];
  readonly staging: Staging;
}

async function describeHost(
  found: string,
  uid: number | undefined,
  staging: Staging,
  extra: readonly Mount[],
): Promise<Host> {
  const sidecar = [
    { source: found, target: SIDECAR.bwrap },
    { source: packageFile("dist/sidecar.cjs"), target: SIDECAR.bundle },
    ...(await nodeRuntime()),
  ];
  const mounts: string[] = [];
  for (const { source, target } of [...sidecar, ...extra])
    mounts.push(...mountView({ source: await staging.reachable(source), target }, staging.exposed));
  return {
    bwrap: await staging.reachable(found),
    uid,
    features: await featuresOf(found),
    system: systemView(staging.exposed),
    mounts,
    staging,
  };
}

function providerOn(host: Host, options: LocalOptions, parents: CgroupParents | null): SandboxProvider {
  const { bwrap, uid, features, system, mounts, staging } = host;
  const ulimits = parents ? [] : [`-u ${options.maxProcesses}`, `-d ${options.memoryMb * 1024}`];
  const config: SupervisorConfig = {
    scratch: SIDECAR.scratch,
    wrapper: commandWrapper(features, ulimits, false),
    initWrapper: commandWrapper(features, ulimits, true),
    maxBodyBytes: MAX_BODY_BYTES,
  };
  return {
    notes: [
      ...(parents
        ? []
        : ["this host gives us no cgroup, so --memory-mb limits each process's private memory, not a whole sandbox"]),
      ...(features.sizedTmpfs ? [] : ["this bubblewrap cannot limit a folder's size, so --disk-mb has no effect"]),
      ...(features.disableUserns ? [] : ["this bubblewrap cannot stop an agent from making user namespaces"]),
    ],
    start: ({ workdir }) =>
      launch({
        bwrap,
        uid,
        view: [
          ...system,
          ...writableView([workdir, ...(options.agent?.writable ?? [])], options.diskMb, features),
          ...mounts,
        ],
        supervisorConfig: JSON.stringify(config),
        cgroup: parents ? new Cgroup(parents) : undefined,
        limits: options,
      }),
    close: () => staging.remove(),
  };
}

export async function removeLocalLeftovers(): Promise<void> {
  await Staging.removeLeftovers();
  const parents = await findCgroupParents();
  if (parents) await removeLeftoverCgroups(parents);
}

/** Sandboxes on this machine, made with bubblewrap. One is tried out first: there is no unsandboxed fallback. */
export async function createLocalProvider(options: LocalOptions): Promise<SandboxProvider> {
  const found = findBubblewrap();
  const readOnly = options.agent?.writable.find(isReserved);
  if (readOnly) throw new InputError(`the preset's writable folder ${readOnly} is read-only in the local sandbox`);
  const installed = options.agent ? [{ source: options.agent.folder, target: AGENT_FOLDER }] : [];
  // Commands can get namespaces of their own only in a sandbox that root did not start.
  const uid = process.getuid?.() === 0 ? NOBODY : undefined;
  const staging = new Staging(uid, realPaths(options.privatePaths));
  try {
    await removeLocalLeftovers();
    const host = await describeHost(found, uid, staging, [...installed, ...options.mounts]);
    const parents = await findCgroupParents();
    if (parents) {
      const limited = providerOn(host, options, parents);
      try {
        await tryOut(limited);
        return limited;
      } catch (error) {
        if (!CGROUP_REFUSALS.includes((error as NodeJS.ErrnoException).code ?? "")) throw error;
      }
    }
    const plain = providerOn(host, options, null);
    await tryOut(plain);
    return plain;
  } catch (error) {
    await staging.remove();
    const cause = messageOf(error);
    const hint = /namespace|uid map|permitted/i.test(cause)
      ? "\nIt needs unprivileged user namespaces; see docs/sandboxes.md."
      : "";
    throw new InputError(`the local sandbox does not work here: ${cause}${hint}`);
  }
}
