// The daemon sends a process's two outputs over one connection, in frames: a stream's number, three zeros, and a length.
import { Socket } from "node:net";
import { Duplex } from "node:stream";
import type Docker from "dockerode";
import { timely } from "./daemon.js";

const HEAD_BYTES = 8;
const STDOUT = 1;

/** Writes go to the process, and reads are its standard output. Destroying it ends the connection. */
export function demultiplex(connection: Duplex, onStderr: (text: string) => void): Duplex {
  const stream = new Duplex({
    read: () => void connection.resume(),
    write: (chunk, _, done) => void connection.write(chunk, done),
    destroy(error, done) {
      connection.destroy();
      done(error);
    },
  });
  let unread: Buffer = Buffer.alloc(0);
  connection.on("data", (chunk: Buffer) => {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= HEAD_BYTES) {
      const end = HEAD_BYTES + unread.readUInt32BE(4);
      if (unread.length < end) return;
      const [source, payload] = [unread[0], unread.subarray(HEAD_BYTES, end)];
      unread = unread.subarray(end);
      if (source !== STDOUT) onStderr(payload.toString());
      else if (!stream.push(payload)) connection.pause();
    }
  });
  // What has arrived is still read, however the connection ends.
  for (const event of ["end", "close", "error"]) connection.on(event, () => stream.push(null));
  return stream.on("end", () => stream.destroy()).on("error", () => undefined);
}

/** The standard output of a container's first process, from now on. It need not have been started. */
export async function outputOf(container: Docker.Container, onStderr: (text: string) => void): Promise<Duplex> {
  const connection = await container.attach({ hijack: true, stream: true, stdout: true, stderr: true, ...timely() });
  // It is silent for as long as the agent runs, and a router would forget it.
  if (connection instanceof Socket) connection.setKeepAlive(true, 30_000);
  return demultiplex(connection as Duplex, onStderr);
}
