// What all engines' wire formats share: deadlines, event streams, and which failures are outages.

import type { z } from "zod";
import { Silence } from "../../common/async.js";
import { messageOf } from "../../common/errors.js";
import { type Call, checkedReply, eventReader, HttpClient, type OpenReply } from "../../common/http/client.js";
import { isRecord, tryParseJson } from "../../common/json.js";
import { EngineBusy, type EngineRequest, EngineUnavailable, NoEngineFault, type TokenSink } from "./engine.js";
import { unexpandedIds } from "./prompt-images.js";
import { PLAIN_WRITER, type PromptWriter, type WrittenPrompt } from "./prompt-writer.js";

/** For the routes that run no model. */
const LOOKUP_TIMEOUT_MS = 30_000;
/** A stream's first tokens and its end are read at once, and the rest this often: to wake for each token costs far more. */
const REST_MS = 100;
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

interface PromptBody extends Pick<WrittenPrompt, "bytes" | "giveBack"> {
  /** The part of the bytes that an echo of the prompt repeats. Null with images, whose echo is expanded. */
  readonly prompt: Buffer | null;
}

/** Passes a reply's bytes on, less any that need not be parsed. `flush` gives those that it still holds. */
export interface ReplyFilter {
  push(chunk: Buffer): Buffer;
  flush(): Buffer;
}

const NO_FILTER: ReplyFilter = { push: (chunk) => chunk, flush: () => Buffer.alloc(0) };

/** An event of vLLM's that has one token and the counts, and says nothing else. */
export interface TokenEvent {
  readonly id: number;
  readonly logprob: number;
  readonly promptTokens: number;
  readonly sampledTokens: number;
}

/** A quicker way to read such events, for one server. */
export interface UsualEvents {
  match(text: string): TokenEvent | undefined;
  /** Takes one that it did not match. */
  learn(text: string): void;
}

/** Quicker ways to send a prompt, to check its echo and to read tokens. An engine works without them. */
export interface PromptFastPaths {
  readonly promptWriter?: PromptWriter | undefined;
  readonly echoFilter?: ((prompt: Buffer) => ReplyFilter) | undefined;
  readonly usualEvents?: (() => UsualEvents) | undefined;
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

  /** For one request. With images it is left to the caller to note the prompt, from the engine's echo. */
  bodyWithPrompt(
    settings: object,
    field: string,
    request: Pick<EngineRequest, "sessionId" | "promptIds" | "images">,
    sink?: Pick<TokenSink, "notePrompt">,
  ): PromptBody {
    const ids = request.images ? Uint32Array.from(unexpandedIds(request)) : request.promptIds;
    const [head, tail] = [`{"${field}":`, `,${JSON.stringify(settings).slice(1)}`];
    const { bytes, json, digest, giveBack } = (this.fast.promptWriter ?? PLAIN_WRITER).write(
      request.sessionId,
      ids,
      head,
      tail,
    );
    if (!request.images) sink?.notePrompt(digest);
    return { bytes, giveBack, prompt: request.images ? null : json };
  }

  async post<T>(route: string, { bytes, giveBack }: PromptBody, schema: z.ZodType<T>, signal: AbortSignal): Promise<T> {
    this.hasGenerated = true;
    return this.parse(await this.text({ route, body: bytes, signal }).finally(giveBack), schema);
  }

  /**
   * Gives the events that have come since the last time, as text for `parse`. A reply that is not streamed is one event.
   * Leaving early closes the connection, which cancels the generation.
   */
  async *stream(
    route: string,
    { bytes, prompt, giveBack }: PromptBody,
    signal: AbortSignal,
    headers?: Record<string, string>,
  ): AsyncGenerator<string[]> {
    this.hasGenerated = true;
    const reply = this.client.receive({ route, body: bytes, headers, signal });
    try {
      const { status, headers: said } = await reply.head().catch(outage);
      if (status !== 200) throw this.failure(status, await reply.whole().then(String, messageOf));
      const echo = (prompt && this.fast.echoFilter?.(prompt)) ?? NO_FILTER;
      this.cannotStream = said["content-type"]?.includes("application/json") ?? false;
      const [eventsIn, whole] = [eventReader(), this.cannotStream ? ([] as Buffer[]) : undefined];
      for (let hasBegun = false; ; ) {
        const chunks: Buffer[] | undefined = await reply.next(hasBegun ? REST_MS : 0).catch(outage);
        if (!chunks) break;
        const passed: Buffer = Buffer.concat(chunks.map((chunk) => echo.push(chunk)));
        const events: string[] = whole ? [] : eventsIn(passed);
        whole?.push(passed);
        hasBegun ||= events.length > 0;
        if (events.length > 0) yield events;
      }
      if (whole) yield [Buffer.concat([...whole, echo.flush()]).toString()];
    } finally {
      reply.close();
      giveBack?.();
    }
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
    throw this.failure(reply.statusCode, await reply.body.text().catch(messageOf));
  }

  private failure(status: number, said: string): Error {
    return failureWith(status, `HTTP ${status}: ${this.client.excerpt(said)}`);
  }

  /** Throws for an error that the server reports in it. */
  parse<T>(text: string, schema: z.ZodType<T>): T {
    const value = tryParseJson(text);
    if (value === undefined) throw new Error(`it sent something that is not JSON: ${this.client.excerpt(text)}`);
    if (isRecord(value) && (value.error || value.object === "error"))
      throw failureWith(isRecord(value.error) ? value.error.code : value.code, this.client.excerpt(text));
    return checkedReply(schema, value);
  }
}
