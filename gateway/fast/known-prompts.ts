// A fast path for a request to an engine. A prompt that extends the session's last one adds only its new ids to that
// one's JSON and digest, and the rest of the request is written around them.
import { createHash, type Hash } from "node:crypto";
import { PLAIN_WRITER, type PromptWriter, type WrittenPrompt } from "../engines/prompt-writer.js";
import { idsJson } from "./ids-json.js";

interface Known {
  readonly ids: Uint32Array;
  /** From `HEAD_BYTES` to `end` is the JSON, up to the closing bracket. `hash` has read that. */
  readonly bytes: Buffer;
  readonly end: number;
  readonly hash: Hash;
  /** A request that is under way may still read the bytes. */
  isLent: boolean;
}

const GROWTH = 1.5;
const HEAD_BYTES = 32;

const bytesOf = (ids: Uint32Array, count: number): Buffer =>
  Buffer.from(ids.buffer, ids.byteOffset, count * ids.BYTES_PER_ELEMENT);
const sizeOf = ({ ids, bytes }: Known): number => ids.byteLength + bytes.length;

function isExtension(ids: Uint32Array, earlier: Uint32Array): boolean {
  if (ids.length <= earlier.length) return false;
  if (ids.buffer === earlier.buffer && ids.byteOffset === earlier.byteOffset) return true;
  return bytesOf(ids, earlier.length).equals(bytesOf(earlier, earlier.length));
}

function extend(earlier: Known | undefined, ids: Uint32Array, tailBytes: number): Known {
  const { end: start = HEAD_BYTES, hash = createHash("sha256") } = earlier ?? {};
  const added = idsJson(ids.subarray(earlier?.ids.length ?? 0));
  const end = start + added.length - 1;
  const isInPlace = earlier && !earlier.isLent && end + tailBytes < earlier.bytes.length;
  const bytes = isInPlace ? earlier.bytes : Buffer.allocUnsafeSlow(Math.ceil(end * GROWTH) + tailBytes);
  if (!isInPlace) earlier?.bytes.copy(bytes, 0, 0, start);
  added.copy(bytes, start);
  if (earlier) bytes.write(",", start);
  return { ids, bytes, end, hash: hash.update(bytes.subarray(start, end)), isLent: true };
}

/** The last prompts of the sessions that called most recently. */
export class KnownPrompts implements PromptWriter {
  /** The longest unused comes first. */
  private readonly prompts = new Map<string, Known>();
  private size = 0;

  constructor(private readonly mostBytes: number) {}

  /** It keeps `ids`, so nothing may change them. */
  write(sessionId: string, ids: Uint32Array, head: string, tail: string): WrittenPrompt {
    const start = HEAD_BYTES - Buffer.byteLength(head);
    if (ids.length === 0 || start < 0) return PLAIN_WRITER.write(sessionId, ids, head, tail);
    const last = this.release(sessionId);
    const known = extend(last && isExtension(ids, last.ids) ? last : undefined, ids, Buffer.byteLength(tail));
    this.prompts.set(sessionId, known);
    this.size += sizeOf(known);
    for (const id of this.prompts.keys()) {
      if (this.size <= this.mostBytes) break;
      this.release(id);
    }
    const { bytes, end, hash } = known;
    bytes.write(head, start);
    return {
      bytes: bytes.subarray(start, end + 1 + bytes.write(tail, end + 1)),
      json: bytes.subarray(HEAD_BYTES, end + 1),
      digest: hash.copy().update("]").digest("hex"),
      giveBack() {
        known.isLent = false;
      },
    };
  }

  release(sessionId: string): Known | undefined {
    const known = this.prompts.get(sessionId);
    this.prompts.delete(sessionId);
    this.size -= known ? sizeOf(known) : 0;
    return known;
  }
}
