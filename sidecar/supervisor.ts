import { createServer, type IncomingHttpHeaders, type ServerHttp2Stream } from "node:http2";
import { Duplex } from "node:stream";
import { type SupervisedProcess, startProcess } from "./process.js";
import {
  commandSchema,
  frames,
  MAX_SESSION_MEMORY,
  REPLY_HEAD,
  replyHeadSchema,
  type SupervisorConfig,
} from "./protocol.js";
import { Relay } from "./relay.js";

/** Leaves the stream open for the answer. */
async function readJson(stream: ServerHttp2Stream): Promise<unknown> {
  const chunks: Buffer[] = [];
  for await (const chunk of stream.iterator({ destroyOnReturn: false })) chunks.push(chunk);
  return JSON.parse(Buffer.concat(chunks).toString());
}

function answer(stream: ServerHttp2Stream, status: number, body: unknown): void {
  if (stream.destroyed || stream.closed) return;
  stream.respond({ ":status": status });
  for (const frame of frames(JSON.stringify(body ?? {}))) stream.write(frame);
  stream.end();
}

/** Serves the host on standard input and output, and exits when they close, which ends the sandbox. */
export function supervise(config: SupervisorConfig): void {
  const processes = new Map<string, Promise<SupervisedProcess>>();
  let relay: Relay | undefined;

  const find = (id: string): Promise<SupervisedProcess> =>
    processes.get(id) ?? Promise.reject(new Error(`no process ${id}`));

  async function handle(
    route: string,
    id: string,
    stream: ServerHttp2Stream,
    headers: IncomingHttpHeaders,
  ): Promise<unknown> {
    switch (route) {
      case "GET ready":
        return {};
      case "PUT processes": {
        const command = commandSchema.parse(await readJson(stream));
        if (!processes.has(id)) processes.set(id, startProcess(command, config));
        await find(id);
        return {};
      }
      case "GET processes":
        return (await find(id)).result();
      case "DELETE processes":
        await (await find(id)).stop();
        return (await find(id)).result();
      case "DELETE relay":
        return relay?.close();
      case "PUT calls":
        return relay?.reply(Number(id), replyHeadSchema.parse(JSON.parse(String(headers[REPLY_HEAD]))), stream);
      case "DELETE calls":
        return relay?.cut(Number(id));
      default:
        throw new Error(`no route ${route}`);
    }
  }

  const server = createServer({ maxSessionMemory: MAX_SESSION_MEMORY });
  server.on("stream", (stream, headers) => {
    stream.on("error", () => stream.destroy());
    const [, resource, id = ""] = String(headers[":path"]).split("/");
    const route = `${headers[":method"]} ${resource}`;
    if (route === "GET relay") {
      stream.respond({ ":status": 200 });
      relay = new Relay(stream, config.maxBodyBytes);
      return;
    }
    handle(route, id, stream, headers).then(
      (body) => answer(stream, 200, body),
      (error: unknown) => answer(stream, 500, String(error)),
    );
  });
  server.on("session", (session) => session.once("close", () => process.exit(0)));
  process.stdin.once("end", () => process.exit(0));
  server.emit("connection", Duplex.from({ readable: process.stdin, writable: process.stdout }));
}
