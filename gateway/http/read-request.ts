// From the bytes of a model call to the one message form.
import { restIfHuge } from "../../common/async.js";
import { parseBody, textOf, type Validate, validate } from "../../common/http/body.js";
import { ApiError } from "../../common/http/errors.js";
import type { Rope } from "../../common/http/model-request.js";
import { keepJsonSpelling } from "../../common/spellings.js";
import type { Dialect, DialectRequest, Recall } from "../dialects/dialect.js";
import { type ReadImage, readImage } from "../dialects/images.js";
import { dropTokenFields } from "../dialects/token-fields.js";
import type { Session } from "../session/session.js";
import type { Image } from "../turn/images.js";
import type { DigestMemo, Memory, Reply } from "../turn/types.js";

export interface ParsedBody {
  readonly value: unknown;
  /** Those that were new, if not all were parsed. */
  readonly parsedBytes?: number;
  readonly check?: Validate | undefined;
  readonly digestMemo?: DigestMemo | undefined;
  readonly memory?: Memory | undefined;
}

/** Remembers a session's last request, of which the next repeats nearly all. The gateway works without one. */
export interface RequestCache {
  /** Its `value` is what `parseBody` would give. Undefined leaves the body to that. */
  parse(sessionId: string, body: Rope): ParsedBody | undefined;
  /** Gives `read(base64)`, perhaps from memory. */
  imageMemo(read: ReadImage, base64: string): Image;
  release(sessionId: string): void;
}

function parse({ record }: Session, body: Rope, cache: RequestCache | undefined): ParsedBody {
  if (record.settings.token_fields) return { value: parseBody(body.bytes(), dropTokenFields) };
  return cache?.parse(record.id, body) ?? { value: parseBody(body.bytes()) };
}

function imageReader({ record }: Session, cache: RequestCache | undefined): ReadImage | undefined {
  if (record.settings.image_token === undefined) return undefined;
  return cache ? (base64) => cache.imageMemo(readImage, base64) : readImage;
}

function recallOf(session: Session): Recall {
  let replies: ReadonlyMap<string, Reply> | undefined;
  return {
    replies() {
      replies ??= session.replies();
      return replies;
    },
    conversation: (replyId) => session.recall(replyId),
    addedTools: (replyId) => session.callOf(replyId)?.addedTools ?? [],
  };
}

export async function readRequest(
  session: Session,
  dialect: Dialect,
  body: Rope,
  cache: RequestCache | undefined,
): Promise<DialectRequest> {
  const { value, parsedBytes = body.length, check = validate, digestMemo, memory } = parse(session, body, cache);
  try {
    const request = dialect.read(value, recallOf(session), check, imageReader(session, cache), memory);
    await restIfHuge(parsedBytes);
    return {
      ...request,
      call: {
        keepJsonSpelling: () => keepJsonSpelling(value, textOf(body.bytes())),
        digestMemo,
        memory,
        ...request.call,
      },
    };
  } catch (error) {
    if (error instanceof ApiError) session.refused(error);
    throw error;
  }
}
