// The supervisor's end of a remote link: it waits to be dialled, as often as it takes.
import { createHash, timingSafeEqual } from "node:crypto";
import { chmodSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer } from "node:net";
import { constants, getPriority, setPriority } from "node:os";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { type Command, MACHINE_ROOT, REMOTE_SCRATCH, type RemoteConfig, TOKEN_HEADER } from "../link/protocol.js";
import { ResumableStream } from "../link/resumable.js";
import { orNothing } from "../system/or-nothing.js";
import { startNested } from "./local.js";
import type { SupervisedProcess } from "./process.js";
import { SharedDisk, type Writers } from "./shared-disk.js";
import { type Commands, supervise } from "./supervisor.js";
import { inImage, processesOf, startAsUser } from "./user-process.js";

const SOCKET = join(REMOTE_SCRATCH, "link");
const SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin";
/** Connections that have not given the token yet. */
const MAX_UNPROVEN = 64;

async function listenForWebSockets(
  { port, tokenDigest }: NonNullable<RemoteConfig["websocket"]>,
  accept: (transport: Duplex) => void,
): Promise<void> {
  const { createWebSocketStream, WebSocketServer } = await import("ws");
  const sockets = new WebSocketServer({ noServer: true });
  const server = createHttpServer((_, response) => response.writeHead(426).end());
  // The agent can reach this port too, and must not use up our descriptors.
  const unproven = new Set<Duplex>();
  server.on("connection", (socket) => {
    unproven.add(socket.once("close", () => unproven.delete(socket)));
    for (const oldest of [...unproven].slice(0, -MAX_UNPROVEN)) unproven.delete(oldest.destroy());
  });
  server.on("upgrade", (request, socket, head) => {
    socket.on("error", () => socket.destroy());
    const given = createHash("sha256").update(String(request.headers[TOKEN_HEADER])).digest();
    if (!timingSafeEqual(given, Buffer.from(tokenDigest, "hex"))) {
      socket.end("HTTP/1.1 401 Unauthorized\r\n\r\n");
      return;
    }
    unproven.delete(socket);
    sockets.handleUpgrade(request, socket, head, (websocket) => accept(createWebSocketStream(websocket)));
  });
  server.listen(port);
}

/**
 * An agent's many processes must not keep the supervisor from its heartbeats, or the two shells above it from a last
 * report, so those go first if root has the capability. Gives the function with which to start others as before.
 */
function takePriority(): <T>(start: () => Promise<T>) => Promise<T> {
  const usual = getPriority();
  const raise = (thread: number): void => orNothing(() => setPriority(thread, constants.priority.PRIORITY_HIGHEST));
  const grandparent = readFileSync(`/proc/${process.ppid}/status`, "utf8").match(/^PPid:\s+(\d+)/m)?.[1] ?? 0;
  for (const thread of [...readdirSync("/proc/self/task"), process.ppid, grandparent]) raise(Number(thread));
  return (start) => {
    orNothing(() => setPriority(process.pid, usual));
    return start().finally(() => raise(process.pid));
  };
}

async function commandsOf(
  { uid, isWholeMachine, sharedDiskMb, nested }: RemoteConfig,
  imageEnv: NodeJS.ProcessEnv,
): Promise<Commands> {
  const machine = isWholeMachine ? await (await import("./machine.js")).Machine.make() : undefined;
  const writers: Writers = machine
    ? { root: MACHINE_ROOT, uid: 0, processes: () => machine.processesOf("agent", "grader") }
    : { root: "", uid, processes: () => processesOf(uid) };
  const atUsualPriority = takePriority();
  const disk = sharedDiskMb === undefined ? undefined : new SharedDisk(sharedDiskMb * 2 ** 20, writers);
  const start = (command: Command): Promise<SupervisedProcess> =>
    nested && !command.isSetup
      ? startNested(inImage(command, imageEnv), { ...nested, scratch: REMOTE_SCRATCH })
      : startAsUser(command, uid, imageEnv);
  return {
    seesAll: machine?.seesAll,
    root: machine?.root,
    async start(command) {
      if (!command.isSetup) disk?.endSetup();
      const started = await atUsualPriority(() => machine?.start(command) ?? start(command));
      return { ...started, result: () => started.result().finally(() => disk?.check()) };
    },
  };
}

/** It exits when the host closes the link, or has not been heard for the lease. */
export async function superviseRemotely(config: RemoteConfig): Promise<void> {
  if (process.getuid?.() !== 0)
    throw new Error("the supervisor must run as root, to keep the agent under another user");
  const imageEnv = { ...process.env };
  // The image's own PATH can lead into the work folder, where the agent could plant a program for root to run.
  process.env.PATH = SYSTEM_PATH;
  mkdirSync(REMOTE_SCRATCH, { recursive: true });
  chmodSync(REMOTE_SCRATCH, 0o700);

  const link = new ResumableStream(config.heartbeatMs).on("error", () => process.exit(1));
  const accept = (transport: Duplex): void => void link.attach(transport);
  setInterval(() => performance.now() - link.heardAt > config.leaseMs && process.exit(0), config.heartbeatMs);
  supervise(link, await commandsOf(config, imageEnv), true);
  if (config.websocket) await listenForWebSockets(config.websocket, accept);
  else createServer(accept).listen(SOCKET);
}

/** Joins standard input and output to the supervisor, which may still be starting. Only root can. */
export async function attach(): Promise<void> {
  for (let tries = 0; ; tries++) {
    const socket = connect(SOCKET);
    const error = await new Promise<NodeJS.ErrnoException | null>((resolve) =>
      socket.on("connect", () => resolve(null)).on("error", resolve),
    );
    if (!error) {
      process.stdin.pipe(socket).pipe(process.stdout);
      socket.once("close", () => process.stdout.write("", () => process.exit(0)));
      return;
    }
    if (tries === 250 || error.code === "EACCES") throw error;
    await sleep(20);
  }
}
