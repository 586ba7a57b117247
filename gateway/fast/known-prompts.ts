// A fast path for a prompt's JSON and digest. A prompt that extends the session's last one adds only its new ids to both.
import { createHash, type Hash } from "node:crypto";
import type { PromptWriter } from "../engines/http.js";
import { promptDigest } from "../turn/digests.js";
import { idsJson } from "./ids-json.js";

interface Known {
  readonly ids: Buffer;
  /** Its first `length` bytes are the JSON, up to the closing bracket. `hash` has read those. */
  readonly json: Buffer;
  readonly length: number;
  readonly hash: Hash;
}

const GROWTH = 1.5;

const bytesOf = (ids: Uint32Array): Buffer => Buffer.from(ids.buffer, ids.byteOffset, ids.byteLength);
const sizeOf = ({ ids, json }: Known): number => ids.length + json.length;

function extend(earlier: Known | undefined, ids: Uint32Array): Known {
  const { length: start = 0, hash = createHash("sha256") } = earlier ?? {};
  const added = idsJson(ids.subarray((earlier?.ids.length ?? 0) / ids.BYTES_PER_ELEMENT));
  const length = start + added.length - 1;
  const json =
    earlier && length < earlier.json.length ? earlier.json : Buffer.allocUnsafeSlow(Math.ceil(length * GROWTH));
  if (json !== earlier?.json) earlier?.json.copy(json, 0, 0, start);
  added.copy(json, start);
  if (earlier) json.write(",", start);
  return { ids: bytesOf(ids), json, length, hash: hash.update(json.subarray(start, length)) };
}

/** The last prompts of the sessions that called most recently. */
export class KnownPrompts implements PromptWriter {
  /** The longest unused comes first. */
  private readonly prompts = new Map<string, Known>();
  private size = 0;

  constructor(
    private readonly mostBytes: number,
    /** A shorter prompt is quick to write, and not worth keeping. It must be above 0. */
    private readonly leastIds: number,
  ) {}

  /** It keeps `ids`, so nothing may change them. */
  write(sessionId: string, ids: Uint32Array): ReturnType<PromptWriter["write"]> {
    if (ids.length < this.leastIds) {
      const json = idsJson(ids);
      return { json, digest: promptDigest(json) };
    }
    const last = this.release(sessionId);
    const isLonger = last && ids.byteLength > last.ids.length;
    const known = extend(
      isLonger && last.ids.equals(bytesOf(ids).subarray(0, last.ids.length)) ? last : undefined,
      ids,
    );
    this.prompts.set(sessionId, known);
    this.size += sizeOf(known);
    for (const id of this.prompts.keys()) {
      if (this.size <= this.mostBytes) break;
      this.release(id);
    }
    const json = known.json.subarray(0, known.length + 1);
    return { json, digest: known.hash.copy().update("]").digest("hex") };
  }

  release(sessionId: string): Known | undefined {
    const known = this.prompts.get(sessionId);
    this.prompts.delete(sessionId);
    this.size -= known ? sizeOf(known) : 0;
    return known;
  }
}
