// One model call, from the agent's bytes to the note that it has the reply. Each step is a call into a lower layer.
import { setTimeout as sleep } from "node:timers/promises";
import { CALLER_HEADER, REFUSE_TOOLS_HEADER } from "../../common/api.js";
import { ApiError } from "../../common/http/errors.js";
import type { Rope } from "../../common/http/model-request.js";
import { type ReplySink, sendJson } from "../../common/http/reply-sink.js";
import type { ModelRoute } from "../dialects/routes.js";
import { tokenFields } from "../dialects/token-fields.js";
import type { Sessions } from "../session/sessions.js";
import type { HugeCalls } from "./huge-calls.js";
import { type RequestCache, readRequest } from "./read-request.js";
import { ReplyWriter } from "./reply-writer.js";

export interface CallOptions {
  readonly keepAliveMs: number;
  readonly requestCache: RequestCache | undefined;
  readonly hugeCalls: HugeCalls | undefined;
}

export interface IncomingCall {
  readonly sessionId: string;
  readonly route: ModelRoute;
  readonly header: (name: string) => string | undefined;
  readonly body: Rope;
}

/** Throws only before anything is written. */
export async function answerModelCall(
  sessions: Sessions,
  { sessionId, route, header, body }: IncomingCall,
  out: ReplySink,
  { keepAliveMs, requestCache, hugeCalls }: CallOptions,
): Promise<void> {
  let session = sessions.open(sessionId);
  session.checkCaller(header(CALLER_HEADER));

  // After each wait the session can have been finalized, or have left memory, so it is opened again.
  const measuring = hugeCalls?.measure(session, route, header, body);
  if (measuring) {
    const [startedAt, measured] = [Date.now(), await measuring];
    if (out.isGone) return;
    session = sessions.open(sessionId);
    if (measured && route.job === "count") return sendJson(out, 200, route.dialect.countBody(measured.tokens));
    if (measured) throw session.refuseMeasured(measured, startedAt);
  }

  // Lower the dialect's request to the one message form.
  const request = await readRequest(session, route.dialect, body, requestCache);
  if (out.isGone) return;

  session = sessions.open(sessionId);
  if (route.job === "count") return sendJson(out, 200, route.dialect.countBody(await session.count(request.call)));
  if (header(REFUSE_TOOLS_HEADER) && request.call.tools.length > 0 && request.call.toolChoice !== "none")
    throw new ApiError("tools_unsupported", "the call offers tools, and this model cannot call them");

  const writer = new ReplyWriter(out, route.dialect, request, keepAliveMs);
  if (request.call.maxTokens === 0) {
    // It only warms the vendor's cache. A hosted API's prompt cannot be counted here.
    writer.completeEmpty(session.record.settings.has_tokens ? await session.count(request.call) : 0);
    return;
  }

  // Place it in the session's tree. A retry gets the reply that its first try missed, a replay the recorded one,
  // and any other call a new one.
  // `sample` returns at once: in the background `Recorder.record` fills the reply and stores it, while this reads it.
  let placed = session.place(request.call, header);
  const comparing = session.compareAhead(placed);
  if (comparing) {
    await comparing;
    if (out.isGone) return;
    const before = session;
    session = sessions.open(sessionId);
    if (session !== before) placed = session.place(request.call, header);
  }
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
}
