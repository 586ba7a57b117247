// The client for every server that is named by a URL: engines, hosted APIs, gateways, graders, search and sandboxes.
// It follows no redirect, since the key would follow too, and it never repeats a request.

import { StringDecoder } from "node:string_decoder";
import { createParser } from "eventsource-parser";
import { Agent, type Dispatcher } from "undici";
import type { z } from "zod";
import { Slices } from "../async.js";
import { describeIssues } from "../errors.js";
import { redact, secretsOfUrl } from "../secrets.js";
import { ChunkedReply } from "./chunked-reply.js";
import { displayUrl, joinUrl } from "./url.js";

const EXCERPT_CHARS = 300;

/** A server answered, but not as it should. One that did not answer gives undici's error, with its `code`. */
export class HttpError extends Error {
  constructor(
    message: string,
    readonly status: number,
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }
}

export interface ClientOptions {
  readonly key?: string | undefined;
  /** The header that holds the bare key. By default it is a bearer token. */
  readonly keyHeader?: string;
  /** What stands for a secret in an excerpt. */
  readonly hiddenAs?: string;
  readonly headers?: Readonly<Record<string, string>>;
  /** By default the client has connections of its own, and only a call's signal bounds its wait for an answer. */
  readonly dispatcher?: Dispatcher;
}

export interface Call {
  /** Below the base URL, whose prefix and query it keeps. */
  readonly route?: string;
  /** By default a GET, or with a body a POST. */
  readonly method?: Dispatcher.HttpMethod;
  /** JSON. */
  readonly body?: string | Buffer | undefined;
  readonly headers?: Readonly<Record<string, string>> | undefined;
  readonly signal?: AbortSignal | undefined;
}

export type OpenReply = Dispatcher.ResponseData;

export interface Reply {
  readonly status: number;
  readonly headers: OpenReply["headers"];
  readonly text: string;
  /** The body was longer than allowed, and `text` is its start. */
  readonly isCut: boolean;
}

export const isSuccess = (status: number): boolean => status >= 200 && status <= 299;

/** Checks the JSON of a reply whose status was good. */
export function checkedReply<T>(schema: z.ZodType<T>, value: unknown, fault = "it sent an unexpected reply"): T {
  const { data, error } = schema.safeParse(value);
  if (error) throw new HttpError(`${fault}: ${describeIssues(error)}`, 200);
  return data;
}

export class HttpClient {
  /** The URL without its secrets. */
  readonly address: string;
  readonly dispatcher: Dispatcher;
  private readonly headers: Record<string, string>;
  private readonly hide: (text: string) => string;
  /** An engine is asked on one route over and over. */
  private last: { readonly route: string | undefined; readonly url: URL };

  constructor(
    readonly url: string,
    { key, keyHeader, hiddenAs, headers, dispatcher }: ClientOptions = {},
  ) {
    this.address = displayUrl(url);
    this.dispatcher = dispatcher ?? new Agent({ headersTimeout: 0, bodyTimeout: 0 });
    this.headers = { "content-type": "application/json", ...headers };
    if (key) this.headers[keyHeader ?? "authorization"] = keyHeader ? key : `Bearer ${key}`;
    this.hide = (text) => redact(text, [key, ...secretsOfUrl(url)], hiddenAs);
    this.last = { route: undefined, url: new URL(url) };
  }

  get hasIdleConnection(): boolean {
    const origins = this.dispatcher instanceof Agent ? Object.values(this.dispatcher.stats) : [];
    return origins.some((stats) => "free" in stats && stats.free > 0);
  }

  /** Resolves at the headers, whatever the status. Leaving the body early closes the connection. */
  open(call: Call): Promise<OpenReply> {
    return this.dispatcher.request({ signal: call.signal, ...this.optionsOf(call) });
  }

  /** As `open`, for a reply that comes in many small chunks, and is read as fast. It spares each the cost of a stream. */
  receive(call: Call): ChunkedReply {
    const reply = new ChunkedReply(call.signal);
    if (!call.signal?.aborted) this.dispatcher.dispatch(this.optionsOf(call), reply);
    return reply;
  }

  /** Resolves with the body, whatever the status. */
  async read(call: Call, maxBytes = Number.POSITIVE_INFINITY): Promise<Reply> {
    const { statusCode: status, headers, body } = await this.open(call);
    const { bytes, isCut } = await readBody(body, maxBytes);
    return { status, headers, text: new TextDecoder().decode(bytes), isCut };
  }

  /** Makes a server's words fit for an error. Servers quote a request's URL or key, and errors are stored and shown. */
  excerpt(said: string, maxChars = EXCERPT_CHARS): string {
    return this.hide(said).slice(0, maxChars);
  }

  close(): Promise<void> {
    return this.dispatcher.destroy();
  }

  private optionsOf({
    route,
    body,
    method = body === undefined ? "GET" : "POST",
    headers,
  }: Call): Dispatcher.DispatchOptions {
    if (route !== this.last.route) this.last = { route, url: route ? joinUrl(this.url, route) : new URL(this.url) };
    const { origin, pathname, search } = this.last.url;
    return {
      origin,
      path: pathname + search,
      method,
      headers: headers ? { ...this.headers, ...headers } : this.headers,
      body,
    };
  }
}

/** Stops reading at the limit. */
export async function readBody(
  body: AsyncIterable<Uint8Array> | null,
  maxBytes: number,
): Promise<{ bytes: Buffer; isCut: boolean }> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of body ?? []) {
    chunks.push(chunk);
    size += chunk.length;
    if (size > maxBytes) break;
  }
  return { bytes: Buffer.concat(chunks).subarray(0, maxBytes), isCut: size > maxBytes };
}

/** For a large body from a server of ours. Each chunk is copied as it comes, since to join them all would hold the thread. */
export async function readWhole({ headers, body }: OpenReply): Promise<Buffer> {
  if (headers["content-length"] === undefined) return Buffer.from(await body.arrayBuffer());
  const whole = Buffer.allocUnsafeSlow(Number(headers["content-length"]));
  let size = 0;
  const slices = new Slices();
  for await (const chunk of body) {
    size += (chunk as Buffer).copy(whole, size);
    await slices.did(chunk.length);
  }
  return whole.subarray(0, size);
}

/** Reads one stream of server-sent events. For each chunk it gives the data of those that the chunk completes. */
export function eventReader(): (chunk: Uint8Array) => string[] {
  const ready: string[] = [];
  const parser = createParser({ onEvent: ({ data }) => data === "[DONE]" || ready.push(data) });
  // Cheaper than a streaming TextDecoder, but it keeps the byte-order mark that a stream may begin with.
  const utf8 = new StringDecoder();
  let hasBegun = false;
  return (chunk) => {
    const text = utf8.write(chunk);
    parser.feed(hasBegun ? text : text.replace(/^\uFEFF/, ""));
    hasBegun ||= text !== "";
    return ready.splice(0);
  };
}
