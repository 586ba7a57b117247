// Splices a prompt into a request as text, so that its digest is of the very bytes on the wire.
import { promptDigest } from "../turn/digests.js";

export interface WrittenPrompt {
  /** The whole request. */
  readonly bytes: Buffer;
  /** The part of them that is `[1,2,3]`, and its `promptDigest`. */
  readonly json: Buffer;
  readonly digest: string;
  /** Once the request has ended. The bytes can then be overwritten. */
  giveBack?(): void;
}

export interface PromptWriter {
  write(sessionId: string, ids: Uint32Array, head: string, tail: string): WrittenPrompt;
  release?(sessionId: string): void;
}

export const PLAIN_WRITER: PromptWriter = {
  write(_, ids, head, tail) {
    const json = Buffer.from(JSON.stringify(Array.from(ids)));
    return { bytes: Buffer.concat([Buffer.from(head), json, Buffer.from(tail)]), json, digest: promptDigest(json) };
  },
};
