import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdir, readFile } from "node:fs/promises";
import type { Duplex, Readable, Writable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { linkOver } from "../../../../sidecar/link/pipes.js";
import { processMark } from "../../leftovers.js";
import type { SandboxHandle } from "../../provider.js";
import type { Cgroup, CgroupLimits } from "./cgroup.js";
import { ENV, SIDECAR } from "./layout.js";
import type { Network } from "./network.js";
import { SECCOMP_FILTER } from "./seccomp.js";

export interface Launch {
  readonly bwrap: string;
  /** The user to run as, when we are root. */
  readonly uid: number | undefined;
  /** It is closed with the sandbox. Without one, there is only a loopback interface. */
  readonly network: Network | undefined;
  /** Mounts that the sandbox is made from, and that neither it nor the host sees. */
  readonly outer: readonly string[];
  readonly view: readonly string[];
  readonly etcFiles: Readonly<Record<string, string>>;
  readonly supervisorConfig: string;
  readonly cgroup: Cgroup | undefined;
  readonly limits: CgroupLimits;
}

export interface LocalHandle extends SandboxHandle {
  /** Whether all that its commands started has ended, or does so in a moment. */
  becomesIdle(): Promise<boolean>;
}

const INFO_FD = 3;
const ARGS_FD = 4;
const SECCOMP_FD = 5;
const FIRST_FILE_FD = 6;
const DIAGNOSTIC_CHARS = 2000;
const IDLE_WITHIN_MS = 1000;

/** A command's PID namespace has a first process for as long as it has any, and that is the supervisor's child. */
async function hasChildren(pid: number): Promise<boolean> {
  for (const name of (await readdir("/proc")).filter((each) => /^\d+$/.test(each))) {
    const stat = await readFile(`/proc/${name}/stat`, "utf8").catch((error: NodeJS.ErrnoException) => {
      if (["ENOENT", "ESRCH", "EACCES", "EPERM"].includes(error.code ?? "")) return "";
      throw error;
    });
    const [state, parent] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    if (Number(parent) === pid && state !== "Z" && state !== "X") return true;
  }
  return false;
}

async function becomesIdle(supervisorPid: number): Promise<boolean> {
  const deadline = performance.now() + IDLE_WITHIN_MS;
  for (;;) {
    const isLastLook = performance.now() > deadline;
    if (!(await hasChildren(supervisorPid))) return true;
    if (isLastLook) return false;
    await sleep(50);
  }
}

/** Starts bubblewrap with the supervisor as the first process of new namespaces. */
export async function launch(spec: Launch): Promise<LocalHandle> {
  const { bwrap, uid, network, outer, view, etcFiles, supervisorConfig, cgroup, limits } = spec;
  const files = Object.entries(etcFiles);
  const mark = processMark();
  const around =
    outer.length > 0
      ? ["--unshare-user", "--die-with-parent", "--dev-bind", "/", "/", ...outer, "--", bwrap, ...mark]
      : [];
  const options = [
    ...["--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--hostname", "sandbox"],
    ...(network ? ["--share-net"] : []),
    ...["--die-with-parent", "--as-pid-1", "--new-session", "--cap-drop", "ALL"],
    // Commands inherit the supervisor's filter, so it is loaded only once.
    ...["--seccomp", String(SECCOMP_FD), "--info-fd", String(INFO_FD)],
    ...view,
    ...["--proc", "/proc"],
    ...files.flatMap(([path], at) => ["--ro-bind-data", String(FIRST_FILE_FD + at), path]),
    ...["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"],
  ];
  const supervisor = [SIDECAR.node, SIDECAR.bundle, "supervise", supervisorConfig];
  const [program = bwrap, ...args] = [...(network?.enter ?? []), bwrap, ...mark, ...around];
  const child = spawn(program, [...args, "--args", String(ARGS_FD), "--", ...supervisor], {
    cwd: "/",
    env: { PATH: ENV.PATH },
    // Out of the terminal's process group, so that Ctrl-C cancels episodes instead of losing their sandboxes.
    detached: true,
    stdio: Array<"pipe">(FIRST_FILE_FD + files.length).fill("pipe"),
    ...(uid !== undefined && { uid, gid: uid }),
  });
  await once(child, "spawn").catch(async (error: unknown) => {
    await network?.close();
    throw error;
  });
  const closed = new Promise((resolve) => child.once("close", resolve));
  const pipe = (fd: number): Readable & Writable => child.stdio.at(fd) as Duplex;
  let printed = "";
  // A broken pipe means that bubblewrap has died, which the link reports.
  for (const stream of child.stdio) stream?.on("error", () => undefined);
  pipe(2).on("data", (chunk: Buffer) => {
    printed = (printed + chunk).slice(-DIAGNOSTIC_CHARS);
  });
  pipe(ARGS_FD).end(`${options.join("\0")}\0`);
  pipe(SECCOMP_FD).end(SECCOMP_FILTER);
  for (const [at, [, content]] of files.entries()) pipe(FIRST_FILE_FD + at).end(content);

  const initPid = Number((await text(pipe(INFO_FD)).catch(() => "")).match(/"child-pid": *(\d+)/)?.[1]);
  const destroy = async (): Promise<void> => {
    // Killing bubblewrap alone can leave a starting sandbox alive. Its first process takes all the others with it.
    if (child.exitCode === null && child.signalCode === null) {
      try {
        process.kill(initPid > 1 ? initPid : Number(child.pid), "SIGKILL");
      } catch {
        // It ended just now.
      }
    }
    for (const stream of child.stdio) if (stream !== child.stderr) stream?.destroy();
    await closed;
    await network?.close();
    await cgroup?.remove();
  };

  try {
    if (!(initPid > 1)) throw await closed.then(() => new Error("bubblewrap did not start"));
    // The supervisor boots meanwhile. It starts no process until it is asked to, and nobody can ask yet.
    await cgroup?.enclose(initPid, limits);
  } catch (error) {
    await destroy();
    throw printed ? new Error(printed.trim()) : error;
  }
  const link = linkOver(pipe(1), pipe(0));
  // Only then has all of standard error been read, which is what explains the death.
  closed.then(() => link.destroy());
  return {
    link,
    sidecar: `${SIDECAR.node} ${SIDECAR.bundle}`,
    env: ENV,
    limitHits: async () => (await cgroup?.hits()) ?? { memory: 0, processes: 0 },
    diagnostics: () => printed,
    becomesIdle: () => becomesIdle(initPid),
    destroy,
  };
}
