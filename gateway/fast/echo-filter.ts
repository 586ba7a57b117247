// A fast path for vLLM's echo of the prompt, whose ids cost more to parse than all the rest of a reply.
import type { ReplyFilter } from "../engines/http.js";

/** In a string its second quote would be escaped, so it can only be a key. */
const KEY = Buffer.from('"prompt_token_ids":');
const NOTHING = Buffer.from("null");

/** Puts `null` for an echo that is the prompt byte for byte. Anything else passes as it is, to be checked in full. */
export class EchoFilter implements ReplyFilter {
  /** How much of the prompt has been met and held back, or -1 before the key. */
  private matched = -1;
  private isDone = false;

  constructor(private readonly prompt: Buffer) {}

  push(chunk: Buffer): Buffer {
    if (this.isDone) return chunk;
    const key = this.matched < 0 ? chunk.indexOf(KEY) : 0;
    if (key < 0) return chunk;
    const start = this.matched < 0 ? key + KEY.length : 0;
    const held = Math.max(this.matched, 0);
    const length = Math.min(chunk.length - start, this.prompt.length - held);
    if (chunk.compare(this.prompt, held, held + length, start, start + length) !== 0)
      return Buffer.concat([this.flush(), chunk]);

    this.matched = held + length;
    this.isDone = this.matched === this.prompt.length;
    const before = chunk.subarray(0, start);
    return this.isDone ? Buffer.concat([before, NOTHING, chunk.subarray(start + length)]) : before;
  }

  /** Gives back what it holds, and filters no more. */
  flush(): Buffer {
    const held = this.prompt.subarray(0, this.isDone ? 0 : Math.max(this.matched, 0));
    this.isDone = true;
    return held;
  }
}
