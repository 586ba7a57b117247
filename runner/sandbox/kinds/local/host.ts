import { execFile } from "node:child_process";
import { basename, join } from "node:path";
import { promisify } from "node:util";
import { packageFile } from "../../../../common/files.js";
import { AGENT_FOLDER, type AgentNeeds } from "../../provider.js";
import { librariesOf, portableSidecar } from "../../remote/runtime.js";
import { type Features, type Mount, mountView, SIDECAR, systemView } from "./layout.js";
import { nodeRuntime } from "./node-runtime.js";
import type { Staging } from "./staging.js";

/** Our own programs inside a sandbox. */
export interface Runtime {
  readonly view: readonly string[];
  /** The command that starts bubblewrap in there. */
  readonly bwrap: readonly string[];
  readonly shell: string;
}

/** What all of a provider's sandboxes share. */
export interface Host {
  readonly bwrap: string;
  /** The user to run as, when we are root. */
  readonly uid: number | undefined;
  readonly features: Features;
  readonly system: readonly string[];
  /** The user's, each from where the sandbox's user can read it. */
  readonly mounts: readonly Mount[];
  readonly mountsView: readonly string[];
  readonly agentView: readonly string[];
  readonly runtime: Runtime;
  /** One that needs no library of the image's. */
  imageRuntime(): Promise<Runtime>;
}

const BWRAP_LIBRARIES = "/rollcage/bwrap-lib";

async function featuresOf(bwrap: string): Promise<Features> {
  const { stdout } = await promisify(execFile)(bwrap, ["--help"]);
  return {
    sizedTmpfs: stdout.includes("--size"),
    disableUserns: stdout.includes("--disable-userns"),
    overlays: stdout.includes("--overlay-src"),
  };
}

export async function describeHost(
  found: string,
  uid: number | undefined,
  staging: Staging,
  { mounts: asked, agent }: { readonly mounts: readonly Mount[]; readonly agent?: AgentNeeds | undefined },
): Promise<Host> {
  async function reachable(mounts: readonly Mount[]): Promise<Mount[]> {
    const staged: Mount[] = [];
    for (const { source, target } of mounts) staged.push({ source: await staging.reachable(source), target });
    return staged;
  }
  const viewOf = (mounts: readonly Mount[]): string[] => mounts.flatMap((mount) => mountView(mount, staging.exposed));
  const bwrap = await staging.reachable(found);
  const bwrapView = viewOf([{ source: bwrap, target: SIDECAR.bwrap }]);

  async function portableRuntime(): Promise<Runtime> {
    // A static program has none.
    const [sidecar, linked] = await Promise.all([portableSidecar(), librariesOf(found).catch(() => [])]);
    const libraries = [...linked].map(([name, source]) => ({ source, target: join(BWRAP_LIBRARIES, name) }));
    const parts = ["bin", "lib", "sidecar.cjs"].map((name) => ({
      source: join(sidecar, name),
      target: `/rollcage/${name}`,
    }));
    const loader = libraries.find(({ target }) => basename(target).startsWith("ld-"));
    return {
      view: [...bwrapView, ...viewOf(await reachable([...parts, ...libraries]))],
      bwrap: [...(loader ? [loader.target, "--library-path", BWRAP_LIBRARIES] : []), SIDECAR.bwrap],
      shell: "/bin/sh",
    };
  }

  const sidecar = [{ source: packageFile("dist/sidecar.cjs"), target: SIDECAR.bundle }, ...(await nodeRuntime())];
  const mounts = await reachable(asked);
  let portable: Promise<Runtime> | undefined;
  return {
    bwrap,
    uid,
    features: await featuresOf(found),
    system: systemView(staging.exposed),
    mounts,
    mountsView: viewOf(mounts),
    agentView: viewOf(await reachable(agent ? [{ source: agent.folder, target: AGENT_FOLDER }] : [])),
    runtime: { view: [...bwrapView, ...viewOf(await reachable(sidecar))], bwrap: [SIDECAR.bwrap], shell: "bash" },
    imageRuntime: () => (portable ??= portableRuntime()),
  };
}
