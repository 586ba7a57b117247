// A stand-in for a service's virtual machine: real processes, as root, in namespaces of their own with no network.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { text } from "node:stream/consumers";

export const IS_ROOT = process.getuid() === 0;
const ENV = { PATH: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" };

/** It has the host's programs, read-only, and lives as long as `command`. `mounts` are read-only, by their target. */
export async function startMachine(command, mounts = {}) {
  const shown = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives"].filter((path) => existsSync(path));
  const view = [
    ...shown.map((path) => [path, path]),
    ...Object.entries(mounts).map(([target, path]) => [path, target]),
  ];
  const child = spawn(
    "bwrap",
    [
      ...["--unshare-pid", "--unshare-net", "--unshare-ipc", "--die-with-parent", "--as-pid-1", "--info-fd", "3"],
      ...["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp", "--perms", "755", "--dir", "/etc"],
      ...view.flatMap((pair) => ["--ro-bind", ...pair]),
      ...["--chdir", "/", "--", ...command],
    ],
    { env: ENV, stdio: ["ignore", "ignore", "inherit", "pipe"] },
  );
  const ended = once(child, "exit");
  const pid = JSON.parse(await text(child.stdio[3]))["child-pid"];
  const isAlive = () => child.exitCode === null && child.signalCode === null;
  // Until then it still has the host's file system.
  while (isAlive() && existsSync(`/proc/${pid}/root/var`)) await new Promise((resolve) => setTimeout(resolve, 5));
  return {
    pid,
    isAlive,
    exec(argv, env = {}, wrapper = []) {
      const [program, ...args] = [...wrapper, "nsenter", "-t", pid, "-m", "-p", "-n", "-i", "-r", "-w", ...argv];
      return spawn(program, args, { env: { ...ENV, ...env } });
    },
    async destroy() {
      if (isAlive()) process.kill(pid, "SIGKILL");
      await ended;
    },
  };
}
