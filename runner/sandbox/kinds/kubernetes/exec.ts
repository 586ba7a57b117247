// A command's standard input and output, as one stream. The client's own Exec has no back-pressure and cannot be aborted.
import { once } from "node:events";
import { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { type ClientOptions, WebSocket } from "ws";
import { z } from "zod";
import { tryParseJson } from "../../../../common/json.js";
import { type Cluster, refusalOf } from "./cluster.js";
import { SANDBOX_CONTAINER } from "./pod.js";

/** Each message starts with the number of its channel. */
const [STDIN, STDOUT, STDERR, STATUS] = [0, 1, 2, 3];
const PROTOCOLS = ["v5.channel.k8s.io", "v4.channel.k8s.io"];
const KEPT_CHARS = 500;
const statusSchema = z.object({ status: z.string(), message: z.string().default("") });

function streamOf(socket: WebSocket): Duplex {
  const stream = new Duplex({
    read: () => socket.resume(),
    write: (chunk: Buffer, _, done) => socket.send(Buffer.concat([Buffer.of(STDIN), chunk]), done),
    destroy(error, done) {
      socket.terminate();
      done(error);
    },
  });
  const said = { stderr: "", status: "" };
  socket.on("message", (message: Buffer) => {
    const data = message.subarray(1);
    if (message[0] === STDOUT && data.length > 0 && !stream.push(data)) socket.pause();
    if (message[0] === STDERR) said.stderr = (said.stderr + data).slice(-KEPT_CHARS);
    if (message[0] === STATUS) said.status += data;
  });
  socket.on("close", () => {
    const ending = statusSchema.safeParse(tryParseJson(said.status)).data;
    if (ending?.status === "Success") stream.push(null);
    else stream.destroy(new Error(`${ending?.message ?? "its exec stream was cut"} ${said.stderr}`.trim()));
  });
  socket.on("unexpected-response", async (_, response) => {
    stream.destroy(refusalOf(response.statusCode ?? 0, await text(response).catch(() => "")));
  });
  socket.on("error", (error) => stream.destroy(error));
  return stream.on("error", () => undefined);
}

/** Runs a command as root. It resolves once that has printed something, so that a failure to start has its cause. */
export async function exec(
  { config, namespace }: Cluster,
  pod: string,
  command: readonly string[],
  signal: AbortSignal,
): Promise<Duplex> {
  const query = new URLSearchParams({ container: SANDBOX_CONTAINER, stdin: "true", stdout: "true", stderr: "true" });
  for (const word of command) query.append("command", word);
  const server = config.getCurrentCluster()?.server.replace(/^http/, "ws").replace(/\/$/, "");
  const options: ClientOptions = { perMessageDeflate: false };
  await config.applyToHTTPSOptions(options);
  const url = `${server}/api/v1/namespaces/${namespace}/pods/${pod}/exec?${query}`;
  const stream = streamOf(new WebSocket(url, PROTOCOLS, options));
  await once(stream, "readable", { signal }).catch((error: unknown) => {
    stream.destroy();
    throw error;
  });
  return stream;
}
