import { once } from "node:events";
import type { Duplex } from "node:stream";
import { createWebSocketStream, WebSocket } from "ws";
import { TOKEN_HEADER } from "../../../sidecar/link/protocol.js";

/** `url` leads to a sandbox's `WEBSOCKET_PORT`, and `headers` are those that the service's proxy needs. */
export async function dialWebSocket(
  url: string | URL,
  token: string,
  headers: Readonly<Record<string, string>>,
  signal: AbortSignal,
): Promise<Duplex> {
  const socket = new WebSocket(url, { headers: { ...headers, [TOKEN_HEADER]: token }, perMessageDeflate: false });
  // Made first, since the supervisor speaks at once.
  const stream = createWebSocketStream(socket).on("error", () => undefined);
  await once(socket, "open", { signal }).catch((error: unknown) => {
    stream.destroy();
    throw error;
  });
  return stream;
}
