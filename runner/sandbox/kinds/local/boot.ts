// Puts a sandbox's view together, and starts it.

import type { SupervisorConfig } from "../../../../sidecar/link/protocol.js";
import { Cgroup, type CgroupLimits, type CgroupParents } from "./cgroup.js";
import type { Host } from "./host.js";
import { type LocalHandle, launch } from "./launch.js";
import { commandWrapper, ETC_FILES, type Folder, imageView, SIDECAR, writableView } from "./layout.js";
import { openNetwork } from "./network.js";

export interface Limits extends CgroupLimits {
  /** The size of each writable folder. */
  readonly diskMb: number;
  /** The ports of the host's loopback that a setup with the network may reach. */
  readonly setupPorts?: readonly number[];
}

export interface Layout {
  /** An unpacked image, or null for the host's system folders. */
  readonly root: string | null;
  /** Parents first. */
  readonly folders: readonly Folder[];
  /** Set for a sandbox that only runs a setup to be cached. No agent ever enters it. */
  readonly build?: { readonly network: boolean };
}

export type Boot = (layout: Layout) => Promise<LocalHandle>;

export function bootOn(host: Host, limits: Limits, parents: CgroupParents | null): Boot {
  const { bwrap, uid, features } = host;
  // Some shells call the process limit -p.
  const ulimits = parents
    ? []
    : [[`-u ${limits.maxProcesses}`, `-p ${limits.maxProcesses}`], [`-d ${limits.memoryMb * 1024}`]];
  return async ({ root, folders, build }) => {
    const runtime = root ? await host.imageRuntime() : host.runtime;
    const config: SupervisorConfig = {
      scratch: SIDECAR.scratch,
      wrapper: commandWrapper(runtime, features, ulimits, false),
      initWrapper: commandWrapper(runtime, features, ulimits, true),
    };
    const { outer, view } = writableView(folders, limits.diskMb, features);
    const network = build?.network ? await openNetwork(uid, limits.setupPorts ?? []) : undefined;
    return launch({
      bwrap,
      uid,
      network,
      outer,
      view: [
        ...(root ? imageView(root) : host.system),
        ...view,
        ...runtime.view,
        ...(build ? [] : host.agentView),
        ...host.mountsView,
      ],
      etcFiles: { ...ETC_FILES, ...network?.etcFiles },
      supervisorConfig: JSON.stringify(config),
      cgroup: parents ? new Cgroup(parents) : undefined,
      limits,
    });
  };
}
