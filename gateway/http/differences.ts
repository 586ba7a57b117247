// A runner in another process sends a call's body as a difference from an earlier one of the session's.
import type { HttpBindings } from "@hono/node-server";
import { MAX_BODY_BYTES } from "../../common/api.js";
import { readChunks } from "../../common/http/body.js";
import { ApiError } from "../../common/http/errors.js";
import {
  BODY_HEADER,
  BODY_KEPT,
  Bodies,
  DIFFERENCE_HEADER,
  lengthAfter,
  Rope,
  readDifference,
} from "../../common/http/model-request.js";

/** The bodies that differences can start from. Any can be dropped at any time, and the runner then sends a whole one. */
export class Differences {
  private readonly sessions = new Map<string, Bodies>();

  /** Sessions that come once the bytes are taken get whole bodies. To evict would leave no hit when all take turns. */
  constructor(private freeBytes: number) {}

  /** `requireOpen` throws unless the session is in memory, from which `release` is sure to follow. */
  async readBody(sessionId: string, { incoming, outgoing }: HttpBindings, requireOpen: () => void): Promise<Rope> {
    const sent = new Rope(await readChunks(incoming));
    const [id, text] = [incoming.headers[BODY_HEADER]?.toString(), incoming.headers[DIFFERENCE_HEADER]?.toString()];
    if (id === undefined && text === undefined) return sent;
    requireOpen();
    const bodies = this.sessions.get(sessionId) ?? new Bodies();
    const difference = text === undefined ? undefined : readDifference(text);
    const fits = difference && lengthAfter(difference) <= MAX_BODY_BYTES;
    const body = text === undefined ? sent : fits && bodies.apply(difference, sent.bytes());
    if (!body) throw new ApiError("conflict", "this difference cannot be applied; send the whole body");

    this.release(sessionId);
    if (id !== undefined) bodies.keep(id, body, difference);
    const hasRoom = bodies.heldBytes <= this.freeBytes;
    if (hasRoom) {
      this.sessions.set(sessionId, bodies);
      this.freeBytes -= bodies.heldBytes;
    }
    outgoing.setHeader(BODY_HEADER, hasRoom && bodies.all.has(id ?? "") ? BODY_KEPT : "read");
    return body;
  }

  release(sessionId: string): void {
    this.freeBytes += this.sessions.get(sessionId)?.heldBytes ?? 0;
    this.sessions.delete(sessionId);
  }
}
