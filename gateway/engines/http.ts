// What all engines' wire formats share: deadlines, event streams, and which failures are outages.

import { finished } from "node:stream/promises";
import type { z } from "zod";
import { Silence } from "../../common/async.js";
import { messageOf } from "../../common/errors.js";
import { type Call, checkedReply, eventReader, HttpClient, type OpenReply } from "../../common/http/client.js";
import { isRecord, tryParseJson } from "../../common/json.js";
import { promptDigest } from "../turn/digests.js";
import { EngineBusy, type EngineRequest, EngineUnavailable, NoEngineFault, type TokenSink } from "./engine.js";
import { unexpandedIds } from "./prompt-images.js";

/** For the routes that run no model. */
const LOOKUP_TIMEOUT_MS = 30_000;
/** These blame the request, which any other replica would refuse too. */
const REFUSALS: readonly unknown[] = [400, 413, 422];
const TRY_LATER: readonly unknown[] = [429, 503];

class NoSuchRoute extends EngineUnavailable {}

/** For `catch`, where a route is optional. */
export function nullIfNoRoute(error: unknown): null {
  if (error instanceof NoSuchRoute) return null;
  throw error;
}

/** The error for a failure that a server reported with this HTTP status, in a header or in an event. */
export function failureWith(status: unknown, message: string): Error {
  if (REFUSALS.includes(status)) return new NoEngineFault(message);
  if (TRY_LATER.includes(status)) return new EngineBusy(message);
  return status === 404 ? new NoSuchRoute(message) : new EngineUnavailable(message);
}

/** People give the URL with and without OpenAI's `/v1`. */
export function serverRoot(url: string): string {
  const root = new URL(url);
  root.pathname = root.pathname.replace(/(\/v1)?\/*$/, "");
  return root.href;
}

export const engineSilence = (timeoutMs: number, awaited: "token" | "answer", cancel?: AbortSignal): Silence =>
  new Silence(
    timeoutMs,
    () => new EngineUnavailable(`timeout: it sent no ${awaited} for ${timeoutMs / 1000} s`),
    cancel,
  );

function outage(error: unknown): never {
  throw new EngineUnavailable(messageOf(error));
}

interface PromptBody {
  readonly bytes: Buffer;
  /** The part of them that an echo of the prompt repeats. Null with images, whose echo is expanded. */
  readonly prompt: Buffer | null;
}

export interface PromptWriter {
  /** Gives the bytes of `[1,2,3]`, which the next call can overwrite, and their `promptDigest`. */
  write(sessionId: string, ids: Uint32Array): { readonly json: Buffer; readonly digest: string };
  release?(sessionId: string): void;
}

const PLAIN_WRITER: PromptWriter = {
  write(_, ids) {
    const json = Buffer.from(JSON.stringify(Array.from(ids)));
    return { json, digest: promptDigest(json) };
  },
};

/** Passes a reply's bytes on, less any that need not be parsed. `flush` gives those that it still holds. */
export interface ReplyFilter {
  push(chunk: Buffer): Buffer;
  flush(): Buffer;
}

const NO_FILTER: ReplyFilter = { push: (chunk) => chunk, flush: () => Buffer.alloc(0) };

/** Quicker ways to send a prompt and to check its echo. An engine works without them. */
export interface PromptFastPaths {
  readonly promptWriter?: PromptWriter | undefined;
  readonly echoFilter?: ((prompt: Buffer) => ReplyFilter) | undefined;
}

/** Gives the events that each chunk completes. A reply that is not streamed is one event. */
async function* eventData(body: OpenReply["body"], isWhole: boolean, echo: ReplyFilter): AsyncGenerator<string[]> {
  try {
    if (isWhole) {
      const chunks: Buffer[] = [];
      await finished(body.on("data", (chunk: Buffer) => chunks.push(echo.push(chunk))));
      yield [Buffer.concat([...chunks, echo.flush()]).toString()];
      return;
    }
    const eventsIn = eventReader();
    for await (const chunk of body) yield eventsIn(echo.push(chunk));
  } catch (error) {
    outage(error);
  }
}

export class ServerHttp {
  /** It answered the last request for a stream with one whole reply. */
  cannotStream = false;
  readonly client: HttpClient;
  private hasGenerated = false;

  constructor(
    url: string,
    apiKey: string | undefined,
    private readonly timeoutMs: number,
    private readonly fast: PromptFastPaths = {},
  ) {
    this.client = new HttpClient(serverRoot(url), { key: apiKey });
  }

  /** Rejects unless `/health` answers 200, or there is no such route. */
  async ping(signal: AbortSignal): Promise<void> {
    await this.textWithin(LOOKUP_TIMEOUT_MS, "/health", signal).catch(nullIfNoRoute);
  }

  /** A call that runs no model: a GET, or with a body a POST. */
  async lookUp<T>(route: string, schema: z.ZodType<T>, signal: AbortSignal | undefined, body?: object): Promise<T> {
    // A server at work can be as slow with these as with a token, as while it loads new weights.
    const timeoutMs = this.hasGenerated ? this.timeoutMs : LOOKUP_TIMEOUT_MS;
    return this.parse(await this.textWithin(timeoutMs, route, signal, body && JSON.stringify(body)), schema);
  }

  /** The server's page for Prometheus, which is empty if it has none. */
  async metrics(signal: AbortSignal): Promise<string> {
    return (await this.text({ route: "/metrics", signal }).catch(nullIfNoRoute)) ?? "";
  }

  /** A POST that runs no model, and whose answer says nothing. */
  async tell(route: string, body: object, signal: AbortSignal, headers?: Record<string, string>): Promise<void> {
    await this.text({ route, body: JSON.stringify(body), headers, signal });
  }

  /**
   * Splices the prompt in as text, so that its digest is of the very bytes on the wire. With images it is left to the
   * caller to note the prompt, from the engine's echo.
   */
  bodyWithPrompt(
    settings: object,
    field: string,
    request: Pick<EngineRequest, "sessionId" | "promptIds" | "images">,
    sink?: Pick<TokenSink, "notePrompt">,
  ): PromptBody {
    const head = Buffer.from(`${JSON.stringify(settings).slice(0, -1)},"${field}":`);
    const ids = request.images ? Uint32Array.from(unexpandedIds(request)) : request.promptIds;
    const { json, digest } = (this.fast.promptWriter ?? PLAIN_WRITER).write(request.sessionId, ids);
    const bytes = Buffer.concat([head, json, Buffer.from("}")]);
    if (request.images) return { bytes, prompt: null };
    sink?.notePrompt(digest);
    return { bytes, prompt: bytes.subarray(head.length, -1) };
  }

  async post<T>(route: string, { bytes }: PromptBody, schema: z.ZodType<T>, signal: AbortSignal): Promise<T> {
    this.hasGenerated = true;
    return this.parse(await this.text({ route, body: bytes, signal }), schema);
  }

  /** Leaving early closes the connection, which cancels the generation. */
  async *stream<T>(
    route: string,
    { bytes, prompt }: PromptBody,
    schema: z.ZodType<T>,
    signal: AbortSignal,
    headers?: Record<string, string>,
  ): AsyncGenerator<T> {
    this.hasGenerated = true;
    const response = await this.open({ route, body: bytes, headers, signal });
    this.cannotStream = response.headers["content-type"]?.includes("application/json") ?? false;
    const filter = (prompt && this.fast.echoFilter?.(prompt)) ?? NO_FILTER;
    for await (const events of eventData(response.body, this.cannotStream, filter))
      for (const data of events) yield this.parse(data, schema);
  }

  private async text(call: Call): Promise<string> {
    return (await this.open(call)).body.text().catch(outage);
  }

  private textWithin(timeoutMs: number, route: string, cancel?: AbortSignal, body?: string): Promise<string> {
    return engineSilence(timeoutMs, "answer", cancel).during((signal) => this.text({ route, body, signal }));
  }

  private async open(call: Call): Promise<OpenReply> {
    const reply = await this.client.open(call).catch(outage);
    if (reply.statusCode === 200) return reply;
    const said = this.client.excerpt(await reply.body.text().catch(messageOf));
    throw failureWith(reply.statusCode, `HTTP ${reply.statusCode}: ${said}`);
  }

  private parse<T>(text: string, schema: z.ZodType<T>): T {
    const value = tryParseJson(text);
    if (value === undefined) throw new Error(`it sent something that is not JSON: ${this.client.excerpt(text)}`);
    if (isRecord(value) && (value.error || value.object === "error"))
      throw failureWith(isRecord(value.error) ? value.error.code : value.code, this.client.excerpt(text));
    return checkedReply(schema, value);
  }
}
