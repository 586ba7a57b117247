// The calls that are made to a port inside a sandbox, as its supervisor tells of them. That is not trusted either, so
// the limits that it keeps to are checked again, and no frame can do more than a call with a whole body could.
import type { ClientHttp2Stream } from "node:http2";
import { z } from "zod";
import { MAX_BODY_BYTES } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { type HeaderFields, type ReplySink, sendJson } from "../../common/http/reply-sink.js";
import { stateHeader } from "../../common/work-state.js";
import {
  FrameWriter,
  type FromHost,
  type FromSandbox,
  frameReader,
  fromSandboxSchema,
  MAX_BACKLOG_BYTES,
  MAX_BODIES_HELD,
  MAX_CALLS,
  MAX_HEADER_BYTES,
  type Refusal,
  refusalBody,
  TOO_MANY_CALLS,
  tooLarge,
} from "../../sidecar/link/calls.js";
import { Bodies, type Difference, lengthAfter, readDifference } from "../../sidecar/link/difference.js";
import { workStateSchema } from "../../sidecar/link/protocol.js";
import { Rope } from "../../sidecar/link/rope.js";
import type { Link } from "./link.js";
import { LOOK_TIMEOUT_MS } from "./work-state.js";

const listeningSchema = z.object({ port: z.int() });
const HEADERS_TOO_LARGE: Refusal = { status: 431, code: "request_too_large", message: "the headers are too large" };

type CallFrame = Extract<FromSandbox, { type: "call" }>;

export interface AgentCall extends Pick<CallFrame, "id" | "method" | "url" | "headers" | "connection" | "pid"> {
  readonly body: Rope;
  /** How the body came, if not whole. */
  readonly sent: { readonly difference: Difference; readonly base: Rope; readonly added: Buffer } | undefined;
  readonly reply: ReplySink;
  /** The work folder's, as the value of its header, where one can be had. */
  readonly state: Promise<string | undefined> | undefined;
}

export const refuse = (reply: ReplySink, refusal: Refusal): void =>
  sendJson(reply, refusal.status, refusalBody(refusal));

/** One call's reply, as frames. */
class LinkReply implements ReplySink {
  isGone = false;
  private head: { status: number; headers: HeaderFields } | undefined;
  private readonly leaving: (() => void)[] = [];

  constructor(
    private readonly id: number,
    private readonly sandbox: FrameWriter<FromHost>,
    private readonly onDone: () => void,
  ) {}

  onLeave(listener: () => void): void {
    this.leaving.push(listener);
  }

  begin(status: number, headers: HeaderFields): void {
    this.head = { status, headers };
  }

  write(chunk: string | Buffer): void {
    this.send(chunk, undefined);
  }

  end(chunk: string | Buffer): boolean {
    this.send(chunk, true);
    return this.finish();
  }

  cut(): void {
    if (this.finish()) this.sandbox.send({ type: "cut", id: this.id });
  }

  leave(): void {
    if (this.finish()) for (const listener of this.leaving) listener();
  }

  private send(chunk: string | Buffer, isLast: true | undefined): void {
    const { id, sandbox, head } = this;
    if (this.isGone) return;
    this.head = undefined;
    if (sandbox.unsentBytes > MAX_BACKLOG_BYTES) {
      sandbox.send({ type: "cut", id });
      this.leave();
    } else
      sandbox.send({ type: "reply", id, isLast, ...head }, [typeof chunk === "string" ? Buffer.from(chunk) : chunk]);
  }

  /** False if it had finished. */
  private finish(): boolean {
    if (this.isGone) return false;
    this.isGone = true;
    this.onDone();
    return true;
  }
}

interface OpenCall {
  readonly reply: LinkReply;
  /** Set while it waits for its state. */
  onState?: ((state: string | undefined) => void) | undefined;
}

export class AgentCalls {
  private readonly open = new Map<number, OpenCall>();
  private readonly bodies = new Bodies();
  private stream: ClientHttp2Stream | undefined;
  private sandbox: FrameWriter<FromHost> | undefined;
  private heldBytes = 0;
  private state: string | undefined;
  private isRevoked = false;

  constructor(
    private readonly link: Link,
    private readonly onCall: (call: AgentCall) => void,
  ) {}

  /** Gives the port. A call has only these of its headers, and unless the callers are checked, no `pid`. */
  async listen(checksCallers: boolean, headers: readonly string[]): Promise<number> {
    const spec = { checksCallers, headers, maxBodyBytes: MAX_BODY_BYTES };
    const { port } = listeningSchema.parse(await this.link.control("PUT", "/relay", spec));
    const read = frameReader(MAX_BODY_BYTES, (message, bytes) => this.receive(fromSandboxSchema.parse(message), bytes));
    // The link keeps order, so this arrives before the agent's command.
    this.stream = this.link.open("PUT", "/calls").once("close", () => this.revoke());
    this.sandbox = new FrameWriter(this.stream);
    this.stream.on("data", (chunk: Buffer) => {
      try {
        if (!this.isRevoked) read(chunk);
      } catch (error) {
        this.link.close(`its supervisor sent what is no call: ${messageOf(error).slice(0, 200)}`);
      }
    });
    return port;
  }

  /** No further process will be found. This arrives before what is written next. */
  fixCallers(): void {
    this.sandbox?.send({ type: "fix-callers" });
  }

  /** Drops the open calls, and takes no more. The agent is not told, or it could exit by itself before it is stopped. */
  revoke(): void {
    this.isRevoked = true;
    for (const { reply } of this.open.values()) reply.leave();
  }

  async close(): Promise<void> {
    this.revoke();
    this.stream?.end();
    await this.link.control("DELETE", "/relay");
  }

  private receive(message: FromSandbox, bytes: Buffer): void {
    if (this.isRevoked) return;
    if (message.type === "call") this.take(message, bytes);
    else if (message.type === "left") this.open.get(message.id)?.reply.leave();
    else {
      if (message.state !== undefined) this.state = headerOf(message.state);
      this.open.get(message.id)?.onState?.(this.state);
    }
  }

  private take(frame: CallFrame, bytes: Buffer): void {
    const { id, hasState } = frame;
    const sandbox = this.sandbox as FrameWriter<FromHost>;
    if (this.open.has(id)) throw new Error("a call's number is taken");
    // Each call brings an answer, so a supervisor that reads none could fill the host's memory.
    if (sandbox.unsentBytes > 2 * MAX_BACKLOG_BYTES) throw new Error("it reads no replies");

    const difference = frame.difference === undefined ? undefined : readDifference(frame.difference);
    const length = difference ? lengthAfter(difference) : bytes.length;
    const refusal = this.refusalOf(frame, length);
    const base = difference && this.bodies.all.get(difference.base);
    const body =
      refusal ||
      (frame.difference === undefined ? new Rope([bytes]) : difference && this.bodies.apply(difference, bytes));
    if (!(body instanceof Rope)) {
      if (refusal) refuse(new LinkReply(id, sandbox, () => undefined), refusal);
      else sandbox.send({ type: "again", id });
      return;
    }
    this.bodies.keep(String(id), body, difference);

    this.heldBytes += length;
    const reply = new LinkReply(id, sandbox, () => {
      this.heldBytes -= length;
      this.open.delete(id);
      open.onState?.(undefined);
    });
    const open: OpenCall = { reply };
    this.open.set(id, open);
    const sent = difference && base && { difference, base, added: bytes };
    this.onCall({ body, sent, reply, state: hasState ? awaitState(open) : undefined, ...frame });
  }

  private refusalOf({ url, headers }: CallFrame, length: number): Refusal | undefined {
    const headerBytes = Object.entries(headers).reduce((sum, [name, value]) => sum + name.length + value.length, 0);
    if (url.length + headerBytes > MAX_HEADER_BYTES) return HEADERS_TOO_LARGE;
    if (length > MAX_BODY_BYTES) return tooLarge(MAX_BODY_BYTES);
    const isFull = this.open.size >= MAX_CALLS;
    return isFull || this.heldBytes + length > MAX_BODIES_HELD * MAX_BODY_BYTES ? TOO_MANY_CALLS : undefined;
  }
}

/** The agent names the files, so a state that is past its limits must cost no more than that state. */
function headerOf(sent: unknown): string | undefined {
  const { data: state } = workStateSchema.safeParse(sent);
  return state && stateHeader(state);
}

function awaitState(call: OpenCall): Promise<string | undefined> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, LOOK_TIMEOUT_MS, undefined);
    call.onState = (state) => {
      call.onState = undefined;
      clearTimeout(timer);
      resolve(state);
    };
  });
}
