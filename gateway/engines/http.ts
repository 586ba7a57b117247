// The HTTP that all servers' clients share: deadlines, the key, event streams, and which failures are outages.
import { finished } from "node:stream/promises";
import { Agent, type Dispatcher } from "undici";
import type { z } from "zod";
import { describeIssues, messageOf } from "../../common/errors.js";
import { joinUrl } from "../../common/http/url.js";
import { isRecord, tryParseJson } from "../../common/json.js";
import { EchoFilter } from "./echo-filter.js";
import { EngineBusy, EngineUnavailable, NoEngineFault } from "./engine.js";
import { eventReader } from "./events.js";
import { Silence } from "./silence.js";

const CONNECT_TIMEOUT_MS = 10_000;
/** For the routes that run no model. */
const LOOKUP_TIMEOUT_MS = 30_000;
const EXCERPT_CHARS = 300;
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

function outage(error: unknown): never {
  throw new EngineUnavailable(messageOf(error));
}

export interface PromptBody {
  readonly bytes: Buffer;
  /** The part of them that is the prompt. */
  readonly prompt: Buffer;
}

interface StreamOptions {
  readonly headers?: Record<string, string>;
  /** Takes out of an event's JSON what need not be parsed. */
  readonly trim?: (data: string) => string;
}

/** Gives the events that each chunk completes. A reply that is not streamed is one event. */
async function* eventData(
  body: Dispatcher.ResponseData["body"],
  isWhole: boolean,
  prompt: Buffer,
): AsyncGenerator<string[]> {
  const echo = new EchoFilter(prompt);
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
  private readonly root: string;
  private readonly dispatcher: Agent;
  private readonly headers: Record<string, string>;
  private readonly secrets: readonly string[];
  private readonly urls = new Map<string, URL>();
  private hasGenerated = false;

  constructor(
    url: string,
    apiKey: string | undefined,
    private readonly timeoutMs: number,
  ) {
    this.root = serverRoot(url);
    // Each request's signal bounds it.
    this.dispatcher = new Agent({ connectTimeout: CONNECT_TIMEOUT_MS, headersTimeout: 0, bodyTimeout: 0 });
    this.headers = { "content-type": "application/json", ...(apiKey && { authorization: `Bearer ${apiKey}` }) };
    const { search, searchParams } = new URL(url);
    // A short value is a setting, and hiding it would garble every message.
    this.secrets = [apiKey ?? "", search.slice(1), ...searchParams.values()].filter((text) => text.length >= 8);
  }

  get hasIdleConnection(): boolean {
    return Object.values(this.dispatcher.stats).some((stats) => "free" in stats && stats.free > 0);
  }

  /** Rejects unless the route answers 200. */
  async ping(route: string, signal: AbortSignal | undefined): Promise<void> {
    await this.textWithin(LOOKUP_TIMEOUT_MS, route, signal);
  }

  /** A call that runs no model: a GET, or with a body a POST. */
  async lookUp<T>(route: string, schema: z.ZodType<T>, signal: AbortSignal | undefined, body?: object): Promise<T> {
    // A server at work can be as slow with these as with a token, as while it loads new weights.
    const timeoutMs = this.hasGenerated ? this.timeoutMs : LOOKUP_TIMEOUT_MS;
    return this.parse(await this.textWithin(timeoutMs, route, signal, body && JSON.stringify(body)), schema);
  }

  async post<T>(route: string, { bytes }: PromptBody, schema: z.ZodType<T>, signal: AbortSignal): Promise<T> {
    this.hasGenerated = true;
    return this.parse(await this.text(route, bytes, signal), schema);
  }

  /** Leaving early closes the connection, which cancels the generation. */
  async *stream<T>(
    route: string,
    { bytes, prompt }: PromptBody,
    schema: z.ZodType<T>,
    signal: AbortSignal,
    { headers, trim }: StreamOptions = {},
  ): AsyncGenerator<T> {
    this.hasGenerated = true;
    const response = await this.send(route, bytes, signal, headers);
    this.cannotStream = response.headers["content-type"]?.includes("application/json") ?? false;
    for await (const events of eventData(response.body, this.cannotStream, prompt))
      for (const data of events) yield this.parse(trim?.(data) ?? data, schema);
  }

  close(): Promise<void> {
    return this.dispatcher.destroy();
  }

  private async text(route: string, body: string | Buffer | undefined, signal: AbortSignal): Promise<string> {
    return (await this.send(route, body, signal)).body.text().catch(outage);
  }

  private textWithin(timeoutMs: number, route: string, cancel?: AbortSignal, body?: string): Promise<string> {
    const silence = new Silence(timeoutMs, "answer", cancel);
    return this.text(route, body, silence.signal).finally(() => silence.end());
  }

  private async send(
    route: string,
    body: string | Buffer | undefined,
    signal: AbortSignal,
    headers?: Record<string, string>,
  ): Promise<Dispatcher.ResponseData> {
    const url = this.urls.get(route) ?? joinUrl(this.root, route);
    this.urls.set(route, url);
    const response = await this.dispatcher
      .request({
        origin: url.origin,
        path: url.pathname + url.search,
        method: body === undefined ? "GET" : "POST",
        headers: headers ? { ...this.headers, ...headers } : this.headers,
        body,
        signal,
      })
      .catch(outage);
    const { statusCode } = response;
    if (statusCode === 200) return response;
    throw failureWith(statusCode, `HTTP ${statusCode}: ${this.excerpt(await response.body.text().catch(messageOf))}`);
  }

  private parse<T>(text: string, schema: z.ZodType<T>): T {
    const value = tryParseJson(text);
    if (value === undefined) throw new Error(`it sent something that is not JSON: ${this.excerpt(text)}`);
    if (isRecord(value) && (value.error || value.object === "error"))
      throw failureWith(isRecord(value.error) ? value.error.code : value.code, this.excerpt(text));
    const parsed = schema.safeParse(value);
    if (!parsed.success) throw new Error(`it sent an unexpected reply: ${describeIssues(parsed.error)}`);
    return parsed.data;
  }

  /** Servers quote a request's URL or key in their errors, and ours are stored and shown to agents. */
  private excerpt(text: string): string {
    return this.secrets.reduce((rest, secret) => rest.replaceAll(secret, "[secret]"), text).slice(0, EXCERPT_CHARS);
  }
}
