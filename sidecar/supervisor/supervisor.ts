import { createServer, type ServerHttp2Stream } from "node:http2";
import type { Duplex } from "node:stream";
import { json } from "node:stream/consumers";
import type { WorkWatch } from "../files/work-watch.js";
import {
  type Command,
  commandSchema,
  DISK_FULL_STATUS,
  relaySchema,
  sessionOptions,
  sizeSchema,
  windowBytes,
  workSpecSchema,
} from "../link/protocol.js";
import { Callers } from "./callers.js";
import type { SupervisedProcess } from "./process.js";
import { Relay } from "./relay.js";

/** Leaves the stream open for the answer. */
const readJson = (stream: ServerHttp2Stream): Promise<unknown> => json(stream.iterator({ destroyOnReturn: false }));

function answer(stream: ServerHttp2Stream, status: number, body: unknown): void {
  if (stream.destroyed || stream.closed) return;
  stream.respond({ ":status": status });
  stream.end(JSON.stringify(body ?? {}));
}

export interface Commands {
  start(command: Command): Promise<SupervisedProcess>;
  /** The supervisor can look into every process as it is. */
  readonly seesAll?: boolean;
  /** Where the supervisor has the commands' `/`, if not at its own. */
  readonly root?: string;
}

/** Serves the host, and exits when the link closes, which ends the sandbox. */
export function supervise(link: Duplex, commands: Commands, isRemote: boolean): void {
  const processes = new Map<string, Promise<SupervisedProcess>>();
  let relay: Relay | undefined;
  let watch: WorkWatch | undefined;

  const find = (id: string): Promise<SupervisedProcess> =>
    processes.get(id) ?? Promise.reject(new Error(`no process ${id}`));

  async function handle(route: string, id: string, stream: ServerHttp2Stream): Promise<unknown> {
    switch (route) {
      case "GET ready":
        return {};
      case "PUT processes": {
        const command = commandSchema.parse(await readJson(stream));
        if (!processes.has(id)) processes.set(id, commands.start(command));
        await find(id);
        return {};
      }
      case "GET processes":
        return (await find(id)).result();
      case "DELETE processes":
        await (await find(id)).stop();
        return (await find(id)).result();
      case "PUT sizes": {
        const { rows, columns } = sizeSchema.parse(await readJson(stream));
        return (await find(id)).terminal?.sizes.write(`${rows} ${columns}\n`);
      }
      case "PUT relay": {
        const spec = relaySchema.parse(await readJson(stream));
        watch = undefined;
        relay = new Relay(spec, spec.checksCallers ? new Callers(commands.seesAll) : undefined, () => watch?.read());
        return relay.listen();
      }
      case "DELETE relay":
        return relay?.close();
      case "PUT state": {
        const spec = workSpecSchema.parse(await readJson(stream));
        watch = await (await import("../files/work-watch.js")).WorkWatch.begin(spec, commands.root);
        return watch !== undefined;
      }
      case "GET state":
        return watch?.read();
      default:
        throw new Error(`no route ${route}`);
    }
  }

  async function joinTerminal(id: string, stream: ServerHttp2Stream): Promise<void> {
    const { terminal } = await find(id);
    if (!terminal) throw new Error(`process ${id} is not interactive`);
    stream.respond({ ":status": 200 });
    terminal.output.pipe(stream).pipe(terminal.input);
  }

  const server = createServer(sessionOptions(isRemote));
  server.on("stream", (stream, headers) => {
    stream.on("error", () => stream.destroy());
    const [, resource, id = ""] = String(headers[":path"]).split("/");
    const route = `${headers[":method"]} ${resource}`;
    if (route === "PUT calls" && relay) return relay.join(stream);
    if (route === "PUT terminals") return void joinTerminal(id, stream).catch(() => stream.destroy());
    handle(route, id, stream).then(
      (body) => answer(stream, 200, body),
      (error: NodeJS.ErrnoException) => answer(stream, error.code === "ENOSPC" ? DISK_FULL_STATUS : 500, String(error)),
    );
  });
  server.on("session", (session) => {
    session.once("close", () => process.exit(0));
    session.setLocalWindowSize(windowBytes(isRemote));
  });
  server.emit("connection", link);
}
