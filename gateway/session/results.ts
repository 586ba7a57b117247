// Writes the reply to `finalize`. A large one is built on another thread, so that no model call waits behind it.
import { dirname } from "node:path";
import { ENCODINGS, type MediaType, MSGPACK_TYPE } from "../../common/http/encodings.js";
import { ApiError } from "../../common/http/errors.js";
import type { SessionSummary } from "../../common/session-summary.js";
import { readPart } from "../../common/stored-bytes.js";
import { Thread, type WithChunks } from "../../common/thread.js";
import { sessionResult } from "../store/reports.js";
import type { SessionRecord, SessionStore } from "../store/store.js";

export interface ResultForm {
  readonly type: MediaType;
  /** With the routed experts and the images' files. */
  readonly withBytes: boolean;
}

export interface ResultRequest extends ResultForm {
  readonly session: SessionRecord;
}

/** Up to either, the work takes a few milliseconds, which is not worth a thread's memory. */
const [FEW_TOKENS, FEW_BYTES] = [16_000, 2 ** 20];

export function encodeResult(store: SessionStore, { session, type, withBytes }: ResultRequest): WithChunks {
  const result = sessionResult(store, session, withBytes);
  try {
    const pieces = ENCODINGS[type].encode(result);
    return { chunks: pieces.map((piece) => (piece instanceof Uint8Array ? piece : readPart(piece, store.blob))) };
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    throw new ApiError("invalid_request", `its rows are too large for ${type}; ask again with Accept: ${MSGPACK_TYPE}`);
  }
}

export class Results {
  private readonly thread: Thread<ResultRequest, WithChunks>;

  constructor(private readonly store: SessionStore) {
    this.thread = new Thread("the gateway", "dist/gateway/session/results-worker.js", dirname(store.path));
  }

  async encode(request: ResultRequest, { rows, longestContext }: SessionSummary): Promise<readonly Uint8Array[]> {
    const { store } = this;
    const { id } = request.session;
    const bytes = request.withBytes ? rows * store.routes.size(id) + store.images.size(id) : 0;
    const isSmall = Math.max(rows, 1) * longestContext <= FEW_TOKENS && bytes <= FEW_BYTES;
    return (isSmall ? encodeResult(store, request) : await this.thread.askInTurn(request)).chunks;
  }

  close(): Promise<void> {
    return this.thread.close();
  }
}
