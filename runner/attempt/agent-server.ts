// The HTTP server that reads what an agent sends. Those bytes are not trusted, so all that it holds is bounded.
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { MAX_BODY_BYTES } from "../../common/api.js";

const MAX_CALLS = 128;
const MAX_HELD_BYTES = 2 * MAX_BODY_BYTES;
/** What a piece of a body counts for at least, since each is an object, and the agent chooses their sizes. */
const MIN_PIECE_BYTES = 128;
/** Half of what the gateway takes, so that its refusal of the headers, which would be our fault, cannot be provoked. */
const MAX_HEADER_BYTES = 8192;

export interface AgentCall {
  readonly request: IncomingMessage;
  readonly body: Buffer;
  readonly response: ServerResponse;
}

export function sendJson(response: ServerResponse, status: number, body: unknown): void {
  response.writeHead(status, body ? { "content-type": "application/json" } : {}).end(JSON.stringify(body));
}

export function refuse(response: ServerResponse, status: number, code: string, message: string): void {
  const type = status < 500 ? "invalid_request_error" : "server_error";
  sendJson(response, status, { error: { message, type, param: null, code } });
}

/**
 * A call is served once its body is whole and the replies before it on its connection have been written, so nothing
 * that the agent does can keep it from ending. The server is given its connections, and has no timeouts.
 */
export function agentServer(serve: (call: AgentCall) => void): Server {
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
    const turnAway = (status: number, code: string, message: string): void => {
      release();
      refuse(response, status, code, message);
    };
    const busy = (): void => turnAway(429, "too_many_calls", "too many calls are open at once in this sandbox");
    const keep = (piece: Buffer): void => {
      const cost = Math.max(piece.length, MIN_PIECE_BYTES);
      pieces.push(piece);
      size += piece.length;
      held += cost;
      heldBytes += cost;
      if (size > MAX_BODY_BYTES) turnAway(413, "request_too_large", `the body is over ${MAX_BODY_BYTES} bytes`);
      else if (heldBytes > MAX_HELD_BYTES) busy();
    };
    const finish = (): void => {
      if (calls.size >= MAX_CALLS) {
        busy();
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
