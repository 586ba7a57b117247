// A server that grades. Its key and its query stay out of all that is logged.
import { Agent, request } from "undici";
import { messageOf } from "../../common/errors.js";
import { readBody } from "../../common/http/read-body.js";
import { displayUrl, joinUrl } from "../../common/http/url.js";

const CONNECT_TIMEOUT_MS = 10_000;
const EXCERPT_CHARS = 300;
/** A shorter value in a query is a setting, and hiding it would garble every message. */
const SHORTEST_SECRET = 8;

export interface Answer {
  readonly status: number;
  readonly headers: Readonly<Record<string, string | string[] | undefined>>;
  readonly text: string;
  /** The body was longer than allowed, and `text` is its start. */
  readonly isCut: boolean;
}

export interface Call {
  /** Below the URL. */
  readonly route?: string;
  /** JSON text to post. Without it, the request is a GET. */
  readonly body?: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly maxBytes: number;
  readonly signal: AbortSignal;
}

export const hiding = (secrets: readonly string[], text: string): string =>
  secrets.filter(Boolean).reduce((shown, secret) => shown.replaceAll(secret, "[hidden]"), text);

export class Endpoint {
  readonly shown: string;
  // A connection for each request, since a kept one can close under a request that is not safe to repeat.
  private readonly dispatcher = new Agent({
    pipelining: 0,
    connectTimeout: CONNECT_TIMEOUT_MS,
    headersTimeout: 0,
    bodyTimeout: 0,
  });

  constructor(
    readonly url: string,
    private readonly key = "",
  ) {
    this.shown = displayUrl(url);
  }

  /** Rejects unless the server answers. Redirects are not followed. */
  async send({ route, body, headers, maxBytes, signal }: Call): Promise<Answer> {
    try {
      const response = await request(route ? joinUrl(this.url, route) : this.url, {
        method: body === undefined ? "GET" : "POST",
        headers: {
          "content-type": "application/json",
          ...(this.key && { authorization: `Bearer ${this.key}` }),
          ...headers,
        },
        body,
        signal,
        dispatcher: this.dispatcher,
      });
      const { bytes, isCut } = await readBody(response.body, maxBytes);
      return { status: response.statusCode, headers: response.headers, text: new TextDecoder().decode(bytes), isCut };
    } catch (error) {
      throw this.fault("did not answer", messageOf(error));
    }
  }

  withoutKey(text: string): string {
    return hiding([this.key], text);
  }

  /** `said` is text from outside, which can repeat a secret. */
  fault(what: string, said = ""): Error {
    const { search, searchParams } = new URL(this.url);
    const query = [search.slice(1), ...searchParams.values()].filter((text) => text.length >= SHORTEST_SECRET);
    const excerpt = hiding([this.key, ...query], said).slice(0, EXCERPT_CHARS);
    return new Error(`${this.shown} ${what}${excerpt && `: ${excerpt}`}`);
  }

  close(): Promise<void> {
    return this.dispatcher.destroy();
  }
}
