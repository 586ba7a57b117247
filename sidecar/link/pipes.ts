import { Duplex, type Readable, type Writable } from "node:stream";

/** More than HTTP/2's window lets one end have under way. */
const MAX_QUEUED_BYTES = 16 * 2 ** 20;

/**
 * A local link. A write is done once it is queued: HTTP/2 stops reading while one is pending, so two full pipes would
 * wait for each other. Not `Duplex.from`, which also makes a system call for each part of a frame.
 */
export function linkOver(input: Readable, output: Writable): Duplex {
  const link = new Duplex({
    read: () => input.resume(),
    writev(pieces, done) {
      const hasRoom = output.writableLength < MAX_QUEUED_BYTES;
      output.write(Buffer.concat(pieces.map(({ chunk }) => chunk)), () => hasRoom || done());
      if (hasRoom) done();
    },
  });
  input.on("data", (chunk) => link.push(chunk) || input.pause());
  return link;
}
