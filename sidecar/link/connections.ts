// Each connection of the agent's is one HTTP/2 stream, which carries its bytes as they are.
//
// An end that is done with a connection ends its half of the stream, and reads on until the other does. It never resets
// the stream: HTTP/2 answers many resets by closing the session, so the agent could have its sandbox counted as lost.
import type { Writable } from "node:stream";

export const MAX_CONNECTIONS = 512;
const MAX_BACKLOG_BYTES = 64 * 2 ** 20;

/** The process that holds a connection, if it was found. It is in the stream's headers, where the agent cannot write. */
export const PID_HEADER = "x-pid";

/** Replies that wait for their readers. They never push back, since the agent's clock stands still until one has ended. */
export class Backlog {
  private bytes = 0;

  /** Gives false if there is no room, and then the connection must be cut. */
  write(to: Writable, chunk: Buffer): boolean {
    if (this.bytes + chunk.length > MAX_BACKLOG_BYTES) return false;
    this.bytes += chunk.length;
    to.write(chunk, () => {
      this.bytes -= chunk.length;
    });
    return true;
  }
}
