// Makes the ledger's copy of a shard's reply to `finalize`. A large one is read on another thread.
import { sessionResultSchema } from "../../common/api.js";
import { checkedReply } from "../../common/http/client.js";
import { readMessagePack } from "../../common/http/encodings.js";
import { tryParseJson } from "../../common/json.js";
import { Thread } from "../../common/thread.js";
import type { EndedSession } from "../task/outcome.js";
import { packCopy, type SessionCopy } from "../task/session-copy.js";

export interface ResultBody {
  /** Its buffer must be its own. */
  readonly bytes: Uint8Array;
  readonly isMessagePack: boolean;
}

/** `chunks` stand at the top, where a thread moves them. */
export interface Copied extends Pick<SessionCopy, "chunks"> {
  /** Undefined if it must be asked for as JSON: the decoder refuses a key `__proto__`, which an agent's tools can have. */
  readonly made?: Omit<EndedSession, "copy"> & Omit<SessionCopy, "chunks">;
}

/** So many take about a millisecond. */
const FEW_BYTES = 32 * 1024;

/** All shards share it. It starts at the first large result, and ends when it is idle. */
const thread = new Thread<ResultBody, Copied>("the copier of rows", "dist/runner/gateways/copier-worker.js", null);

export function copyHere({ bytes, isMessagePack }: ResultBody): Copied {
  let value: unknown;
  try {
    value = isMessagePack ? readMessagePack(bytes) : tryParseJson(new TextDecoder().decode(bytes));
  } catch (error) {
    if (!isMessagePack) throw error;
    return { chunks: [] };
  }
  const result = checkedReply(sessionResultSchema, value);
  const { session_id, oldest_resumes, trajectories } = result;
  const { chunks, ...copy } = packCopy(result);
  return { chunks, made: { session_id, oldest_resumes, rows: trajectories.length, ...copy } };
}

export async function withCopyOf(body: ResultBody): Promise<EndedSession | undefined> {
  const isSmall = body.bytes.length <= FEW_BYTES;
  const { chunks, made } = isSmall ? copyHere(body) : await thread.askInTurn(body, [body.bytes.buffer as ArrayBuffer]);
  if (!made) return undefined;
  const { json, digests, ...outline } = made;
  return { ...outline, copy: { json, digests, chunks } };
}
