// The HTTP server that reads what an agent sends. Those bytes are not trusted, so all that it holds is bounded.
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import {
  MAX_BODIES_HELD,
  MAX_CALLS,
  MAX_HEADER_BYTES,
  type Refusal,
  refusalBody,
  TOO_MANY_CALLS,
  tooLarge,
} from "../link/calls.js";

/** What a piece of a body counts for at least, since each is an object, and the agent chooses their sizes. */
const MIN_PIECE_BYTES = 128;

export interface AgentCall {
  readonly request: IncomingMessage;
  readonly body: Buffer;
  readonly response: ServerResponse;
}

/**
 * A call is served once its body is whole and the replies before it on its connection have been written, so nothing
 * that the agent does can keep it from ending. The server has no timeouts. `isBehind` says that the link is.
 */
export function agentServer(maxBodyBytes: number, isBehind: () => boolean, serve: (call: AgentCall) => void): Server {
  const calls = new Set<ServerResponse>();
  let heldBytes = 0;
  const options = { maxHeaderSize: MAX_HEADER_BYTES, headersTimeout: 0, requestTimeout: 0, keepAliveTimeout: 0 };

  return createServer(options, (request, response) => {
    const { socket } = request;
    const pieces: Buffer[] = [];
    let [size, held] = [0, 0];
    const release = (): void => {
      socket.off("close", release);
      request.off("data", keep).off("end", finish);
      calls.delete(response);
      heldBytes -= held;
      held = 0;
      pieces.length = 0;
    };
    // The rest of the body is read and dropped, so that the refusal can still be read.
    const turnAway = (refusal: Refusal): void => {
      release();
      response
        .writeHead(refusal.status, { "content-type": "application/json" })
        .end(JSON.stringify(refusalBody(refusal)));
    };
    const keep = (piece: Buffer): void => {
      const cost = Math.max(piece.length, MIN_PIECE_BYTES);
      pieces.push(piece);
      size += piece.length;
      held += cost;
      heldBytes += cost;
      if (size > maxBodyBytes) turnAway(tooLarge(maxBodyBytes));
      else if (heldBytes > MAX_BODIES_HELD * maxBodyBytes) turnAway(TOO_MANY_CALLS);
    };
    const finish = (): void => {
      if (calls.size >= MAX_CALLS || isBehind()) {
        turnAway(TOO_MANY_CALLS);
        return;
      }
      calls.add(response);
      const body = Buffer.concat(pieces.splice(0), size);
      const start = (): void => void (socket.destroyed || serve({ request, body, response }));
      if (response.socket) start();
      else response.once("socket", () => queueMicrotask(start));
    };
    // A pipelined request's response never hears of the socket closing, so both are watched.
    socket.setMaxListeners(0).once("close", release);
    response.once("close", release);
    request.on("data", keep).on("end", finish);
  });
}
