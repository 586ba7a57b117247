// The network of a cached setup: a namespace of its own, which slirp4netns joins to the outside and not to this host.

import type { ChildProcess, StdioOptions } from "node:child_process";
import { once } from "node:events";
import { stat } from "node:fs/promises";
import { connect, type Server, type Socket } from "node:net";
import { pipeline, type Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { z } from "zod";
import { messageOf } from "../../../../common/errors.js";
import { readOrEmpty, runProgram } from "../../../../common/files.js";
import { startProgram } from "./host.js";
import { ENV, ETC_FILES } from "./layout.js";

export interface Network {
  /** Runs the command that follows it in this network, with no right to change it. */
  readonly enter: readonly string[];
  readonly etcFiles: Readonly<Record<string, string>>;
  /** Safe to repeat. */
  close(): Promise<void>;
}

/** A reserved range. The usual 10.0.2.0/24 would hide a mirror that has such an address. */
const SUBNET = "192.0.0.0/24";
/** slirp4netns hands its port 53 to the host's resolver, even one on the loopback interface. */
const RESOLVER = "192.0.0.3";
/** Clouds serve a machine's credentials here. */
const LINK_LOCAL = "169.254.0.0/16";

/** It holds the namespaces until its input ends, as it does when the runner dies. */
const HOLD = 'set -e; ip link set lo up; for each; do ip route add prohibit "$each"; done; echo; exec cat';
/** A listening socket stays in the namespace where it was made, whoever accepts its connections. */
const HAND_OVER_LISTENER = `const server = require("node:net").createServer();
server.listen(Number(process.argv[1]), "127.0.0.1", () => process.send("", server, () => server.close()));
process.on("disconnect", () => process.exit()).on("message", () => {});`;

/** A service that listens on all interfaces, as vLLM does, answers at each of these. */
async function hostAddresses(): Promise<string[]> {
  const query = ["-4", "-json", "route", "show", "table", "local", "type", "local"];
  const { stdout } = await runProgram("ip", query, { env: { PATH: ENV.PATH } });
  const routes = z.array(z.object({ dst: z.string() })).parse(JSON.parse(stdout));
  return routes.map(({ dst }) => dst).filter((address) => !address.startsWith("127."));
}

async function resolverFiles(): Promise<Record<string, string>> {
  return {
    "/etc/resolv.conf": `nameserver ${RESOLVER}\n${await readOrEmpty("/etc/resolv.conf")}`,
    "/etc/hosts": ETC_FILES["/etc/hosts"] + (await readOrEmpty("/etc/hosts")),
  };
}

/** Rejects with what the child printed, if it ends first. */
function unlessEnded<T>(child: ChildProcess, awaited: Promise<T>): Promise<T> {
  const ended = Promise.all([child.stderr ? text(child.stderr) : "", once(child, "close")]).then(([printed]) => {
    throw new Error(printed.trim().slice(-500) || `${child.spawnfile} has ended`);
  });
  return Promise.race([awaited, ended]);
}

function forwardToHost(server: Server, port: number): void {
  server.on("connection", (inner: Socket) => {
    inner.allowHalfOpen = true;
    pipeline(inner, connect({ host: "127.0.0.1", port, allowHalfOpen: true }), inner, () => undefined);
  });
}

/** `uid` is the sandbox's user, when we are root. `hostPorts` are those of the host's loopback that it may reach. */
export async function openNetwork(uid: number | undefined, hostPorts: readonly number[]): Promise<Network> {
  const closers: (() => unknown)[] = [];
  const close = async (): Promise<void> => void (await Promise.all(closers.splice(0).map((each) => each())));
  function start(argv: readonly string[], stdio: StdioOptions, user?: number): ChildProcess {
    const child = startProgram(argv, stdio, user);
    const closed = new Promise((resolve) => child.once("close", resolve));
    closers.push(() => child.kill("SIGKILL") && closed);
    return child;
  }

  try {
    const refused = new Set([LINK_LOCAL, ...(await hostAddresses())]);
    const holder = start(["unshare", "--map-root-user", "--net", "sh", "-c", HOLD, "sh", ...refused], "pipe", uid);
    await unlessEnded(holder, once(holder.stdout as Readable, "data"));
    const nsenter = ["nsenter", `--target=${holder.pid}`, "--net"];
    const asOwner = ["--user", "--preserve-credentials"];

    const options = ["--configure", "--mtu=65520", `--cidr=${SUBNET}`, "--disable-host-loopback"];
    const confined = ["--enable-sandbox", "--enable-seccomp", "--exit-fd=0", "--ready-fd=3"];
    // It stays root only where nobody else may make an interface.
    const isTunOpen = ((await stat("/dev/net/tun")).mode & 0o006) === 0o006;
    const slirp = start(
      ["slirp4netns", ...options, ...confined, String(holder.pid), "tap0"],
      ["pipe", "ignore", "pipe", "pipe"],
      isTunOpen ? uid : undefined,
    );
    await unlessEnded(slirp, once(slirp.stdio[3] as Readable, "data"));

    for (const port of new Set(hostPorts)) {
      const listener = start(
        [...nsenter, ...(uid === undefined ? asOwner : []), process.execPath, "-e", HAND_OVER_LISTENER, String(port)],
        ["ignore", "ignore", "pipe", "ipc"],
      );
      const [, server] = await unlessEnded(listener, once(listener, "message"));
      closers.push(() => server.close());
      forwardToHost(server, port);
    }
    // Only the namespaces' root can change the routes, and bubblewrap must not be started by a root.
    const enter = [...nsenter, ...asOwner, "unshare", "--map-user=1000", "--map-group=1000"];
    return { enter, etcFiles: await resolverFiles(), close };
  } catch (error) {
    await close();
    throw new Error(
      `a setup cannot be given the network: ${messageOf(error)}\nIt needs slirp4netns and iproute2, which scripts/setup.sh installs, and access to /dev/net/tun.`,
    );
  }
}
