// What the gateway reads back from a session's turns. A large session is read on another thread, so that no model call
// waits behind it.
import { dirname } from "node:path";
import type { RecordingQuery, Version } from "../../common/api.js";
import { ENCODINGS, JSON_TYPE, type MediaType, MSGPACK_TYPE } from "../../common/http/encodings.js";
import { ApiError } from "../../common/http/errors.js";
import type { SessionSummary } from "../../common/session-summary.js";
import { readPart } from "../../common/stored-bytes.js";
import { Thread, type WithChunks, type WithValue } from "../../common/thread.js";
import { recordingToFork, recordingToResume } from "../replay/recording.js";
import { writeRecording } from "../replay/recording-bytes.js";
import { sessionResult, sessionStatus } from "../store/reports.js";
import type { SessionRecord, SessionStore } from "../store/store.js";
import { sessionSummary } from "../store/summary.js";
import { mainConversation, trainedChains } from "../store/transcripts.js";
import { oldestResumes } from "../tree/rows.js";

export interface ResultForm {
  readonly type: MediaType;
  /** With the routed experts and the images' files. */
  readonly withBytes: boolean;
}

export interface Ending {
  readonly summary: SessionSummary;
  readonly oldestResumes: number | null;
}

/** Each says what is read, and has all that it takes. */
export type Reading = { readonly session: SessionRecord } & (
  | { readonly of: "status" | "conversation" }
  | { readonly of: "recording"; readonly query: RecordingQuery }
  | { readonly of: "result"; readonly form: ResultForm }
  | { readonly of: "ending"; readonly served: Version | null }
);

/** Up to these, the work takes a few milliseconds, which is not worth a thread's memory. */
const [FEW_TURNS, FEW_BYTES, FEW_ROW_TOKENS] = [128, 2 ** 20, 16_000];

function encode(store: SessionStore, value: object, type: MediaType = JSON_TYPE): WithChunks {
  const pieces = ENCODINGS[type].encode(value);
  return { chunks: pieces.map((piece) => (piece instanceof Uint8Array ? piece : readPart(piece, store.blob))) };
}

function encodeResult(store: SessionStore, session: SessionRecord, { type, withBytes }: ResultForm): WithChunks {
  const result = sessionResult(store, session, withBytes);
  try {
    return encode(store, result, type);
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    throw new ApiError("invalid_request", `its rows are too large for ${type}; ask again with Accept: ${MSGPACK_TYPE}`);
  }
}

function endingOf(store: SessionStore, session: SessionRecord, served: Version | null): Ending {
  const turns = store.outlines(session.id);
  return {
    summary: sessionSummary(store, session, served, turns),
    oldestResumes: session.settings.has_tokens ? oldestResumes(trainedChains(store, session, turns)) : null,
  };
}

export function read(store: SessionStore, reading: Reading): WithChunks | WithValue<Ending> {
  const { session } = reading;
  switch (reading.of) {
    case "status":
      return encode(store, sessionStatus(store, session));
    case "conversation":
      return encode(store, mainConversation(store, session));
    case "recording": {
      const { fork, through } = reading.query;
      const recording =
        fork === undefined ? recordingToResume(store, session, through) : recordingToFork(store, session, fork);
      return { chunks: writeRecording(recording) };
    }
    case "result":
      return encodeResult(store, session, reading.form);
    case "ending":
      return { value: endingOf(store, session, reading.served) };
  }
}

/** All but `ending` give the body of a reply. */
export class Readings {
  private readonly thread: Thread<Reading, ReturnType<typeof read>>;

  constructor(private readonly store: SessionStore) {
    this.thread = new Thread("the gateway", "dist/gateway/session/readings-worker.js", dirname(store.path));
  }

  status(session: SessionRecord): Promise<readonly Uint8Array[]> {
    return this.body({ of: "status", session });
  }

  conversation(session: SessionRecord): Promise<readonly Uint8Array[]> {
    return this.body({ of: "conversation", session });
  }

  recording(session: SessionRecord, query: RecordingQuery): Promise<readonly Uint8Array[]> {
    const { routes, images, replays } = this.store;
    const { id } = session;
    return this.body({ of: "recording", session, query }, routes.size(id) + images.size(id) + replays.size(id));
  }

  result(session: SessionRecord, form: ResultForm, summary: SessionSummary): Promise<readonly Uint8Array[]> {
    const { routes, images } = this.store;
    const bytes = form.withBytes ? summary.rows * routes.size(session.id) + images.size(session.id) : 0;
    const isLong = Math.max(summary.rows, 1) * summary.longestContext > FEW_ROW_TOKENS;
    return this.body({ of: "result", session, form }, isLong ? Number.POSITIVE_INFINITY : bytes);
  }

  /** `served` is the gateway's version now. */
  async ending(session: SessionRecord, served: Version | null): Promise<Ending> {
    return ((await this.read({ of: "ending", session, served })) as WithValue<Ending>).value;
  }

  close(): Promise<void> {
    return this.thread.close();
  }

  private async body(reading: Reading, moreBytes?: number): Promise<readonly Uint8Array[]> {
    return ((await this.read(reading, moreBytes)) as WithChunks).chunks;
  }

  /** `moreBytes` are read besides the turns. */
  private async read(reading: Reading, moreBytes = 0): Promise<ReturnType<typeof read>> {
    const { turns, bytes } = this.store.sizeOfFirst(reading.session.id, FEW_TURNS + 1);
    const isSmall = turns <= FEW_TURNS && bytes + moreBytes <= FEW_BYTES;
    return isSmall ? read(this.store, reading) : this.thread.askInTurn(reading);
  }
}
