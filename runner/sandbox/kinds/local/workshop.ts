// Where buildah works: as the root of a user namespace, who on this host is only the sandboxes' user.
//
// A Dockerfile gets what a cached setup gets: the system's programs, a network that leads only outside, the filter of
// system calls and the limits. Inside that, runc gives each RUN the image alone.

import { once } from "node:events";
import { chown, mkdir, readdir, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { type Duplex, pipeline, type Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { onceItWorks } from "../../../../common/async.js";
import { InputError, messageOf } from "../../../../common/errors.js";
import { readOrEmpty, runProgram } from "../../../../common/files.js";
import { ownedName, removeLeftovers } from "../../../../common/leftovers.js";
import { JOB, type Job, type RunJob, type Workshop } from "../../images/buildah.js";
import type { ImageSource } from "../../images/source.js";
import { processMark } from "../../leftovers.js";
import { SECCOMP_FILTER } from "../../seccomp.js";
import { Cgroup, type CgroupLimits, type CgroupParents } from "./cgroup.js";
import { type Host, startProgram } from "./host.js";
import { findIdRange } from "./ids.js";
import { ENV } from "./layout.js";
import { childPidIn, type Namespace, openNamespace } from "./namespace.js";
import { openNetwork } from "./network.js";

export interface WorkshopOptions extends CgroupLimits {
  /** It holds the store. The sandboxes' user must be able to reach its parent. */
  readonly folder: string;
  /** What one build may write. */
  readonly buildMb: number;
  /** The ports of the host's loopback that a Dockerfile may reach. */
  readonly setupPorts?: readonly number[] | undefined;
  readonly parents: CgroupParents | null;
}

const [INFO_FD, START_FD, FIRST_DATA_FD] = [3, 4, 5];
const KEPT_CHARS = 4000;
const USES = "uses";
const PASSED_TO_PULLS = /^((https?|no)_proxy|SSL_CERT_(FILE|DIR))$/i;
/** As `buildah unshare` sets them, so that it makes no namespace of its own. */
const VARIABLES = { _CONTAINERS_USERNS_CONFIGURED: "done", _CONTAINERS_ROOTLESS_UID: "1000", HOME: "/tmp/home" };
const ROOT_USER = { "/etc/passwd": "root:x:0:0::/tmp/home:/bin/sh\n", "/etc/group": "root:x:0:\n" };
const BUILDERS_SETTINGS = ["/etc/containers", "/sys"];

const withinDisk = (mb: number): string => `while sleep 2; do
  [ "$(du -sxm ${JOB.work} 2>/dev/null | cut -f1)" -le ${mb} ] || { echo "the build does not fit in --image-cache-mb ${mb}" >&2; kill -9 -1; }
done </dev/null >/dev/null &`;

/** Some shells call the process limit -p. */
const ulimits = ({ memoryMb, maxProcesses }: CgroupLimits): string =>
  `{ ulimit -d ${memoryMb * 1024}; ulimit -u ${maxProcesses} || ulimit -p ${maxProcesses}; } 2>/dev/null`;

/** Throws an `InputError` that names what this host lacks for these images. */
export async function checkWorkshop(sources: readonly ImageSource[]): Promise<void> {
  const builds = sources.some((source) => typeof source !== "string");
  const what = builds ? "building a Dockerfile" : `pulling ${sources[0]}`;
  for (const tool of builds ? ["buildah", "runc", "slirp4netns"] : ["buildah"])
    await runProgram(tool, ["--version"], { env: { PATH: ENV.PATH } }).catch(() => {
      throw new InputError(`${what} needs ${tool}; install that package, or run scripts/setup.sh`);
    });
  await findIdRange().catch((error: unknown) => {
    throw new InputError(`${what} needs a container's ids: ${messageOf(error)}`);
  });
}

export class LocalWorkshop implements Workshop {
  private readonly store: string;
  private readonly jobs: string;
  private readonly prepare = onceItWorks(async () => {
    for (const folder of [this.options.folder, this.store, this.jobs]) await this.makeFolder(folder);
    await removeLeftovers(this.jobs, (folder) => this.remove(folder));
  });

  constructor(
    private readonly host: Pick<Host, "bwrap" | "uid" | "system">,
    private readonly options: WorkshopOptions,
  ) {
    this.store = join(options.folder, "store");
    this.jobs = join(options.folder, "jobs");
  }

  async run(job: Job): Promise<string> {
    await this.prepare();
    return this.runIn(null, job);
  }

  async withFolder<T>(imageIds: readonly string[], work: (run: RunJob) => Promise<T>): Promise<T> {
    await this.prepare();
    const folder = join(this.jobs, ownedName());
    await this.makeFolder(folder);
    try {
      await writeFile(join(folder, USES), imageIds.join("\n"));
      return await work((job) => this.runIn(folder, job));
    } finally {
      // What stays is a leftover for the next run.
      await this.remove(folder).catch(() => undefined);
    }
  }

  async inUse(): Promise<string[]> {
    const lists = (await readdir(this.jobs)).map((name) => readOrEmpty(join(this.jobs, name, USES)));
    return (await Promise.all(lists)).flatMap((list) => list.split("\n"));
  }

  private async makeFolder(folder: string): Promise<void> {
    const { uid } = this.host;
    await mkdir(folder, { recursive: true, mode: 0o700 });
    if (uid !== undefined) await chown(folder, uid, uid);
  }

  /** Only the namespace's root may remove the files of its other users. */
  private async remove(folder: string): Promise<void> {
    await this.runIn(this.jobs, { script: `rm -rf "${JOB.work}/$1"`, args: [basename(folder)] });
  }

  private async runIn(folder: string | null, job: Job): Promise<string> {
    const { host, options, store } = this;
    const range = await findIdRange();
    const network = job.isUntrusted ? await openNetwork(host, options.setupPorts ?? [], range) : undefined;
    const namespace = network ?? (await openNamespace(host, { range }));
    try {
      await network?.set(true, true);
      const files = Object.entries(network ? { ...ROOT_USER, ...network.etcFiles } : { [JOB.auth]: job.auth ?? "{}" });
      const passed = Object.entries(process.env).filter(([name]) => !network && PASSED_TO_PULLS.test(name));
      const variables = [...Object.entries({ ...VARIABLES, TMPDIR: JOB.work, XDG_RUNTIME_DIR: "/tmp/run" }), ...passed];
      const settings = [
        ...(network
          ? [...host.system, ...BUILDERS_SETTINGS.flatMap((path) => ["--ro-bind", path, path])]
          : ["--ro-bind", "/", "/"]),
        ...["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--dir", "/tmp/run", "--dir", VARIABLES.HOME],
        ...["--tmpfs", "/var/lib", "--tmpfs", "/var/cache"],
        ...[network ? "--ro-bind" : "--bind", store, JOB.store],
        ...(folder ? ["--bind", folder, JOB.work] : ["--dir", JOB.work]),
        ...(folder && network ? ["--bind", folder, "/var/tmp"] : []),
        ...files.flatMap(([path], at) => ["--ro-bind-data", String(FIRST_DATA_FD + 2 + at), path]),
        ...variables.flatMap(([name, value = ""]) => ["--setenv", name, value]),
        ...(network ? ["--seccomp", String(FIRST_DATA_FD + 1)] : []),
      ];
      const data = [`${settings.join("\0")}\0`, SECCOMP_FILTER, ...files.map(([, content]) => content)];
      return await this.start(namespace, job, data);
    } finally {
      await namespace.close();
    }
  }

  /** The settings travel in `data`, since a proxy's URL can hold a password. */
  private async start({ enter }: Namespace, job: Job, data: readonly (string | Buffer)[]): Promise<string> {
    const { host, options } = this;
    const { isUntrusted, stop } = job;
    const cgroup = isUntrusted && options.parents ? new Cgroup(options.parents) : undefined;
    const script = [
      `read -r _ <&${START_FD}; exec ${[START_FD, FIRST_DATA_FD + 1].map((fd) => `${fd}<&-`).join(" ")}`,
      ...(isUntrusted ? [withinDisk(options.buildMb)] : []),
      ...(isUntrusted && !cgroup ? [ulimits(options)] : []),
      "set -e",
      job.script,
    ].join("\n");
    const argv = [
      // A pull has the host's network, where the user's registry and proxy are.
      ...enter.filter((option) => isUntrusted || option !== "--net"),
      ...[host.bwrap, ...processMark(), "--cap-add", "ALL", "--unshare-pid", "--unshare-ipc", "--as-pid-1"],
      ...["--die-with-parent", "--new-session", "--chdir", "/", "--info-fd", String(INFO_FD)],
      ...["--args", String(FIRST_DATA_FD), "--", "sh", "-c", script, "sh", ...(job.args ?? [])],
    ];
    const child = startProgram(argv, Array<"pipe">(FIRST_DATA_FD + data.length).fill("pipe"), host.uid);
    await once(child, "spawn");
    const pipe = (fd: number): Duplex => child.stdio.at(fd) as Duplex;
    const ended = Promise.all([once(child, "exit"), once(pipe(2), "close")]);
    let complaints = "";
    for (const stream of child.stdio) stream?.on("error", () => undefined);
    pipe(2).on("data", (chunk: Buffer) => {
      complaints = (complaints + chunk).slice(-KEPT_CHARS);
    });
    for (const [at, content] of data.entries()) pipe(FIRST_DATA_FD + at).end(content);
    if (job.input) pipeline(job.input, pipe(0), () => undefined);
    else pipe(0).end();

    const initPid = await childPidIn(pipe(INFO_FD) as Readable);
    const kill = (): void => {
      try {
        // The first process takes all the others with it.
        if (child.exitCode === null && child.signalCode === null)
          process.kill(initPid > 1 ? initPid : Number(child.pid), "SIGKILL");
      } catch {
        // It ended just now.
      }
    };
    stop?.addEventListener("abort", kill);
    try {
      stop?.throwIfAborted();
      if (initPid > 1) await cgroup?.enclose(initPid, options);
      pipe(START_FD).end("\n");
      const printed = await (job.output?.(pipe(1)).then(() => "") ?? text(pipe(1))).catch((error: unknown) => {
        // The reader's complaint of an early end would hide why it came.
        throw complaints ? new Error(complaints.trim(), { cause: error }) : error;
      });
      pipe(1).resume();
      const [[code]] = await ended;
      stop?.throwIfAborted();
      const memory =
        code !== 0 && (await cgroup?.hits())?.memory ? `\nIt ran out of --memory-mb ${options.memoryMb}.` : "";
      if (code !== 0) throw new Error(complaints.trim() + memory || `buildah exited with ${code}`);
      return printed;
    } finally {
      stop?.removeEventListener("abort", kill);
      kill();
      await ended;
      for (const stream of child.stdio) stream?.destroy();
      await cgroup?.remove();
    }
  }
}
