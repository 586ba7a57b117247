// One model call, from the agent's bytes to the note that it has the reply. Each step is a call into a lower layer.
import { setTimeout as sleep } from "node:timers/promises";
import type { HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { CALLER_HEADER, REFUSE_TOOLS_HEADER } from "../../common/api.js";
import { readBytes } from "../../common/http/body.js";
import { ApiError } from "../../common/http/errors.js";
import type { ModelRoute } from "../dialects/routes.js";
import { tokenFields } from "../dialects/token-fields.js";
import type { Sessions } from "../session/sessions.js";
import { type RequestCache, readRequest } from "./read-request.js";
import { ReplyWriter } from "./reply-writer.js";

export interface CallOptions {
  readonly keepAliveMs: number;
  readonly requestCache: RequestCache | undefined;
}

/** Throws only before anything is written. */
export async function answerModelCall(
  sessions: Sessions,
  sessionId: string,
  route: ModelRoute,
  { incoming, outgoing }: HttpBindings,
  { keepAliveMs, requestCache }: CallOptions,
): Promise<Response> {
  const header = (name: string): string | undefined => incoming.headers[name]?.toString();

  // Read the body, and lower the dialect's request to the one message form.
  const body = await readBytes(incoming);
  let session = sessions.open(sessionId);
  session.checkCaller(header(CALLER_HEADER));
  const request = await readRequest(session, route.dialect, body, requestCache);
  if (incoming.socket.destroyed) return RESPONSE_ALREADY_SENT;

  // Meanwhile the session can have been finalized, or have left memory.
  session = sessions.open(sessionId);
  if (route.job === "count") return Response.json(route.dialect.countBody(await session.count(request.call)));
  if (header(REFUSE_TOOLS_HEADER) && request.call.tools.length > 0 && request.call.toolChoice !== "none")
    throw new ApiError("tools_unsupported", "the call offers tools, and this model cannot call them");

  const writer = new ReplyWriter(outgoing, route.dialect, request, keepAliveMs);
  if (request.call.maxTokens === 0) {
    // It only warms the vendor's cache. A hosted API's prompt cannot be counted here.
    writer.completeEmpty(session.record.settings.has_tokens ? await session.count(request.call) : 0);
    return RESPONSE_ALREADY_SENT;
  }

  // Place it in the session's tree. A retry gets the reply that its first try missed, a replay the recorded one,
  // and any other call a new one.
  // `sample` returns at once: in the background `Recorder.record` fills the reply and stores it, while this reads it.
  const placed = session.place(request.call, header);
  const reply = session.join(placed) ?? session.resend(placed) ?? session.replay(placed) ?? session.sample(placed);

  let delivered = false;
  try {
    // Text goes out as it is sampled. The tool calls and the ending wait until the turn is in the store.
    writer.begin(await reply.begun(writer.clientLeft));
    if (reply.waitMs > 0) await sleep(reply.waitMs, null, { signal: writer.clientLeft });
    if (request.stream) for await (const deltas of reply.text(writer.clientLeft)) writer.write(deltas);
    const turn = await reply.stored(writer.clientLeft);
    const tokens = session.record.settings.token_fields ? tokenFields(session.pathTo(turn), turn) : undefined;
    delivered = await writer.complete(session.forAgent(turn), tokens);
  } catch (error) {
    writer.fail(error);
  } finally {
    // Only a turn that reached the agent is trained.
    session.leave(reply, delivered);
  }

  // A call that its client has dropped counts against the session's limit for as long as it is sampled.
  await reply.ended();
  return RESPONSE_ALREADY_SENT;
}
