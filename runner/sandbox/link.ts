import { type ClientHttp2Session, type ClientHttp2Stream, connect } from "node:http2";
import { messageOf } from "../../common/errors.js";
import { tryParseJson } from "../../common/json.js";
import { DISK_FULL_STATUS, sessionOptions, windowBytes } from "../../sidecar/link/protocol.js";
import { InfrastructureError } from "../task/outcome.js";
import type { SandboxHandle } from "./provider.js";

/** For requests that only the supervisor's own work can delay. */
const CONTROL_TIMEOUT_MS = 60_000;
/** A remote link can be down for a while, and tells by itself when its sandbox is lost. */
const REMOTE_CONTROL_TIMEOUT_MS = 180_000;

/** The host's end of the HTTP/2 session with a supervisor. Every failure of it is `sandbox_lost`. */
export class Link {
  /** The supervisor failed because the sandbox's own disk was full. */
  ranOutOfDisk = false;
  private readonly session: ClientHttp2Session;
  private cause = "its connection closed";

  constructor(private readonly handle: SandboxHandle) {
    const { link, isRemote } = handle;
    this.session = connect("http://sandbox", { ...sessionOptions(isRemote), createConnection: () => link });
    this.session.once("connect", (session) => session.destroyed || session.setLocalWindowSize(windowBytes(isRemote)));
    this.session.on("error", () => this.close());
    link.once("close", () => this.close());
  }

  /** Calls `begin` at each cut, and what it returned once the link is back. Gives the function that stops watching. */
  watchOutages(begin: () => () => void): () => void {
    const { link } = this.handle;
    const onDown = (): void => void link.once("up", begin());
    link.on("down", onDown);
    return () => link.off("down", onDown);
  }

  lost(): InfrastructureError {
    const printed = this.handle.diagnostics().trim();
    return new InfrastructureError("sandbox_lost", `the sandbox was lost: ${printed || this.cause}`);
  }

  open(method: string, path: string): ClientHttp2Stream {
    if (this.session.destroyed || this.session.closed) throw this.lost();
    const stream = this.session.request({ ":method": method, ":path": path }, { endStream: method !== "PUT" });
    // Readers learn of a failure from "close".
    return stream.on("error", () => stream.destroy());
  }

  /** A stream can end cleanly when the supervisor is killed, so only a whole JSON answer counts. */
  async answer(stream: ClientHttp2Stream): Promise<unknown> {
    const chunks: Buffer[] = [];
    let status: number | undefined;
    stream.once("response", (headers) => {
      status = headers[":status"];
    });
    stream.on("data", (chunk: Buffer) => chunks.push(chunk));
    await new Promise((resolve) => stream.once("close", resolve));
    const body = tryParseJson(Buffer.concat(chunks).toString());
    if (body === undefined) throw this.lost();
    if (status === 200) return body;
    if (this.handle.hasOwnDisk && status === DISK_FULL_STATUS) this.ranOutOfDisk = true;
    throw new InfrastructureError("sandbox_lost", `the supervisor failed: ${messageOf(body)}`);
  }

  /** A request that should be answered promptly. One that is not ends the link. */
  async control(method: string, path: string, body?: unknown): Promise<unknown> {
    const stream = this.open(method, path);
    if (body !== undefined) stream.end(JSON.stringify(body));
    const timeoutMs = this.handle.isRemote ? REMOTE_CONTROL_TIMEOUT_MS : CONTROL_TIMEOUT_MS;
    const deadline = setTimeout(() => this.close(`its supervisor did not answer in ${timeoutMs / 1000} s`), timeoutMs);
    try {
      return await this.answer(stream);
    } finally {
      clearTimeout(deadline);
    }
  }

  close(cause = this.cause): void {
    this.cause = cause;
    this.session.destroy();
  }
}
