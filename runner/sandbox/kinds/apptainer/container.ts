// One container: `apptainer exec` as a child of ours, with an overlay on this machine's disk.
import { once } from "node:events";
import { chmod, open, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { basename, join } from "node:path";
import type { Duplex } from "node:stream";
import { onceItWorks, orAborted } from "../../../../common/async.js";
import { runProgram } from "../../../../common/files.js";
import { retry } from "../../../../common/retry.js";
import { MACHINE_ROOT, REMOTE_SCRATCH } from "../../../../sidecar/link/protocol.js";
import type { ImageConfig, LimitHits } from "../../provider.js";
import { MACHINE_ENTRY, type RemoteSandbox, type RemoteSpec, SandboxGone } from "../../remote/backend.js";
import { findBubblewrap } from "../local/bubblewrap.js";
import { Cgroup, type CgroupLimits, type CgroupParents } from "../local/cgroup.js";
import { DiskWatch, MEASURE } from "../local/disk-watch.js";
import { findIdRange } from "../local/ids.js";
import { ETC_FILES } from "../local/layout.js";
import { processCounter } from "../local/machine.js";
import { openNamespace } from "../local/namespace.js";
import { type Network, refusingRoutes, resolverFiles, switchable } from "../local/network.js";
import { makeFolder, removeFolder, scratchFolder, WRITES } from "./folders.js";
import { requireStatx } from "./fuse.js";
import type { Image } from "./images.js";
import { enterOverlay, LAYERS } from "./overlay.js";
import { type Apptainer, bind, isRoot } from "./program.js";
import { Session } from "./session.js";

/** Its input is a pipe from the runner, so it ends as soon as the runner does, however that ends. */
const firstProcess = (prelude: string): string => `exec 3<&0 </dev/null
{ read -r _ <&3; kill -9 -1; } >/dev/null 2>&1 &
exec 3<&-
${prelude}
echo started
"$@" >&2; exit`;
/** As in a Docker container, any user may ping, and listen on any port. Apptainer's own variables are dropped. */
const OPENING = `{ echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start; echo 0 65536 >/proc/sys/net/ipv4/ping_group_range; } 2>/dev/null
PATH=/usr/bin:/bin; exec env -i "$@"`;

export interface ContainerPlan {
  readonly apptainer: Apptainer;
  readonly spec: RemoteSpec;
  /** The container releases it. */
  readonly image: Image;
  readonly binds: readonly string[];
  readonly limits: CgroupLimits & { readonly diskMb: number };
  readonly cgroups: CgroupParents | null;
  /** Shell text for its first process, such as the limits that no cgroup sets. */
  readonly prelude: string;
}

export class Container implements RemoteSandbox {
  readonly imageConfig: ImageConfig;
  readonly destroy = onceItWorks(() => this.remove());
  private readonly cgroup: Cgroup | null;
  private folder: string | undefined;
  private session: Session | undefined;
  private network: Pick<Network, "set" | "close"> | undefined;
  private firstPid = 0;
  private disk: DiskWatch | undefined;
  private countProcesses: (() => Promise<number>) | undefined;

  private constructor(private readonly plan: ContainerPlan) {
    this.imageConfig = plan.image.config;
    this.cgroup = plan.cgroups && new Cgroup(plan.cgroups);
  }

  static async start(plan: ContainerPlan, cancel: AbortSignal): Promise<Container> {
    const container = new Container(plan);
    try {
      await container.launch(cancel);
      return container;
    } catch (error) {
      await container.destroy().catch(() => undefined);
      throw error;
    }
  }

  /** Straight to the supervisor's socket, which the host's user can reach as the container's root. */
  dial(signal: AbortSignal): Promise<Duplex> {
    const attach = async (): Promise<Duplex> => {
      if (this.hasEnded) throw new SandboxGone(await this.whyEnded());
      const scratch = this.plan.spec.isWholeMachine
        ? `/proc/${this.firstPid}/root${REMOTE_SCRATCH}`
        : `${this.folder}/run`;
      // A socket's path can have only 107 bytes.
      const folder = await open(scratch);
      const socket = connect(`/proc/self/fd/${folder.fd}/link`);
      await once(socket, "connect").finally(() => folder.close());
      return socket;
    };
    return retry(attach, { restsMs: [20], forMs: 5000, when: (error) => !(error instanceof SandboxGone), signal });
  }

  async setNetwork(on: boolean): Promise<void> {
    await this.network?.set(on, false);
  }

  async limitHits(): Promise<LimitHits> {
    // The first count comes right after setup.
    if (this.disk) await this.disk.look();
    else this.disk = await this.watchDisk();
    const hits = (await this.cgroup?.hits()) ?? { memory: 0, processes: (await this.countProcesses?.()) ?? 0 };
    return this.disk.endedBy ? { ...hits, endedBy: this.disk.endedBy } : hits;
  }

  /** The container's own /proc, as the host sees it. */
  private get proc(): string {
    return `/proc/${this.firstPid}/root/proc`;
  }

  private get hasEnded(): boolean {
    return this.session?.hasEnded ?? true;
  }

  /** Runs a program of the host's, with the rights of the container's root. */
  private asItsRoot(args: readonly string[]): Promise<{ stdout: string }> {
    const enter = [`--target=${this.firstPid}`, ...(isRoot() ? [] : ["--user", "--preserve-credentials"])];
    return runProgram("nsenter", [...enter, ...args], { env: this.plan.apptainer.env });
  }

  /** Gives the binds of the files that name this machine and its resolver. */
  private async writeEtc(folder: string): Promise<string[]> {
    const files =
      this.plan.spec.network.length > 0
        ? await resolverFiles()
        : { "/etc/hosts": ETC_FILES["/etc/hosts"] ?? "", "/etc/resolv.conf": "" };
    return Promise.all(
      Object.entries(files).map(async ([target, text]) => {
        const source = join(folder, WRITES, basename(target));
        await writeFile(source, text);
        await chmod(source, 0o644);
        return bind(source, target);
      }),
    );
  }

  private async commandFor(folder: string): Promise<string[]> {
    const { apptainer, spec, image, binds, prelude } = this.plan;
    const scratch = spec.isWholeMachine ? [] : [bind(join(folder, "run"), REMOTE_SCRATCH)];
    // Apptainer leaves /dev/full out.
    const own = [
      ...scratch,
      bind("/dev/full", "/dev/full"),
      bind(join(folder, WRITES, "shm"), "/dev/shm"),
      ...(await this.writeEtc(folder)),
    ];
    const shown = [...binds, ...own];
    const layers = join(folder, WRITES, "overlay");
    // Root gets the kernel's overlay from Apptainer. The small one only takes the mount points.
    const overlay = isRoot() ? ["--overlay", layers] : ["--writable-tmpfs", "--bind", bind(layers, LAYERS)];
    const options = ["--hostname", "sandbox", ...overlay, "--bind", shown.join()];
    const targets = shown.map((each) => each.split(":")[1] ?? "").filter((path) => !path.startsWith("/dev/"));
    const opening = isRoot() ? OPENING : `${enterOverlay(targets)}\n${OPENING}`;
    const entry = spec.isWholeMachine
      ? MACHINE_ENTRY
      : Object.entries(image.config.env).map(([name, value]) => `${name}=${value}`);
    const first = ["/bin/sh", "-c", firstProcess(prelude), "sh", ...spec.command];
    return [
      apptainer.path,
      ...apptainer.exec(options, image.path, ["/bin/sh", "-c", opening, "sh", ...entry, ...first]),
    ];
  }

  private async launch(cancel: AbortSignal): Promise<void> {
    const { apptainer, spec, limits } = this.plan;
    this.folder = await makeFolder(spec.owner);
    const command = await this.commandFor(this.folder);
    // In a user namespace of Apptainer's own making, no program could gain rights, and so sudo would fail.
    const around = spec.isWholeMachine
      ? await openNamespace({ bwrap: findBubblewrap(), uid: undefined }, { range: await findIdRange() })
      : undefined;
    try {
      this.session = await Session.start(this.folder, [...(around?.enter ?? []), ...command], apptainer.env);
      await this.cgroup?.enclose(this.session.id, limits);
      this.firstPid = await this.session.boot(cancel);
    } finally {
      await around?.close();
    }
    const root = `/proc/${this.firstPid}/root${spec.isWholeMachine ? MACHINE_ROOT : ""}`;
    if (!isRoot())
      await orAborted(
        requireStatx((args) => this.asItsRoot(args), root),
        cancel,
      );
    // Such an agent can be the supervisor's own user, and use up its processes too.
    if (spec.isWholeMachine) this.countProcesses = processCounter(this.proc, limits);
    if (spec.network.length === 0) return;
    await this.asItsRoot(["--net", "sh", "-ec", await refusingRoutes()]);
    this.network = switchable({ pid: this.firstPid, enter: [], close: async () => undefined }, undefined, []);
  }

  private async whyEnded(): Promise<string> {
    const why = {
      disk: `it wrote more than ${this.plan.limits.diskMb} MB`,
      host: `the disk of ${scratchFolder()} is full`,
    };
    return this.disk?.endedBy ? why[this.disk.endedBy] : `its container has ended: ${await this.session?.lastWords()}`;
  }

  /** The limit is on what is written from now on. */
  private async watchDisk(): Promise<DiskWatch> {
    const writes = `${this.folder}/${WRITES}`;
    const measure = async (): Promise<number> =>
      Number((await this.asItsRoot(["sh", "-c", MEASURE, "sh", writes, this.proc])).stdout);
    const before = await measure();
    const end = async (): Promise<void> => this.session?.end();
    return new DiskWatch(writes, this.plan.limits.diskMb * 2 ** 20, async () => (await measure()) - before, end);
  }

  private async remove(): Promise<void> {
    await this.disk?.stop();
    await this.network?.close();
    await this.session?.end();
    await this.cgroup?.remove();
    await this.plan.image.release();
    if (this.folder) await removeFolder(this.plan.apptainer, this.folder);
  }
}
