// What all engines' wire formats share: deadlines, event streams, and which failures are outages.

import { finished } from "node:stream/promises";
import type { z } from "zod";
import { Silence } from "../../common/async.js";
import { describeIssues, messageOf } from "../../common/errors.js";
import { type Call, eventReader, HttpClient, type OpenReply } from "../../common/http/client.js";
import { isRecord, tryParseJson } from "../../common/json.js";
import { EchoFilter } from "./echo-filter.js";
import { EngineBusy, EngineUnavailable, NoEngineFault } from "./engine.js";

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
async function* eventData(body: OpenReply["body"], isWhole: boolean, prompt: Buffer): AsyncGenerator<string[]> {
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
  readonly client: HttpClient;
  private hasGenerated = false;

  constructor(
    url: string,
    apiKey: string | undefined,
    private readonly timeoutMs: number,
  ) {
    this.client = new HttpClient(serverRoot(url), { key: apiKey });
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
    return this.parse(await this.text({ route, body: bytes, signal }), schema);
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
    const response = await this.open({ route, body: bytes, headers, signal });
    this.cannotStream = response.headers["content-type"]?.includes("application/json") ?? false;
    for await (const events of eventData(response.body, this.cannotStream, prompt))
      for (const data of events) yield this.parse(trim?.(data) ?? data, schema);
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
    const parsed = schema.safeParse(value);
    if (!parsed.success) throw new Error(`it sent an unexpected reply: ${describeIssues(parsed.error)}`);
    return parsed.data;
  }
}
