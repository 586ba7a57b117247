import { unescape as percentDecoded } from "node:querystring";
import { setTimeout as sleep } from "node:timers/promises";
import { fetch } from "undici";
import { z } from "zod";
import { withDeadline } from "../../common/async.js";
import { messageOf } from "../../common/errors.js";
import { readBody } from "../../common/http/read-body.js";
import { displayUrl } from "../../common/http/url.js";
import { tryParseJson } from "../../common/json.js";
import type { Hit, Search } from "./search.js";

const TIMEOUT_S = 30;
const TRIES = 2;
const MAX_REPLY_BYTES = 8 * 1024 * 1024;
/** Over a minute in all, so that a rate limit which a policy ran into has passed before we give up. */
const RETRY_DELAYS_MS = [1000, 5000, 15_000, 45_000];

const replySchema = z.object({
  results: z.array(z.object({ url: z.string().nullish(), title: z.string().nullish(), content: z.string().nullish() })),
  unresponsive_engines: z.array(z.unknown()).nullish(),
});

/** SearXNG reads a word that begins with `!`, `:` or `<` as an order: to redirect, to change engines, to hurry. */
const plainWords = (query: string): string =>
  query
    .split(/[\s\p{Cc}]+/u)
    .map((word) => word.replace(/^[!:<]+/, ""))
    .filter(Boolean)
    .join(" ");

export interface SearxngOptions {
  readonly url: string;
  readonly key?: string | undefined;
  readonly retryDelaysMs?: readonly number[];
}

class Server {
  private readonly endpoint: URL;
  private readonly headers: Record<string, string> = { accept: "application/json" };

  constructor({ url, key }: SearxngOptions) {
    this.endpoint = new URL(url);
    const { username, password, pathname } = this.endpoint;
    const login = Buffer.from(percentDecoded(`${username}:${password}`)).toString("base64");
    if (key) this.headers.authorization = `Bearer ${key}`;
    else if (username || password) this.headers.authorization = `Basic ${login}`;
    Object.assign(this.endpoint, {
      username: "",
      password: "",
      pathname: pathname.replace(/(\/search)?\/*$/, "/search"),
    });
  }

  /** A failure is returned. */
  ask(query: string, signal: AbortSignal): Promise<Hit[] | Error> {
    return withDeadline(TIMEOUT_S, signal, (stop) => this.request(query, stop)).catch(
      (error: unknown) => new Error(`${displayUrl(this.endpoint)}: ${messageOf(error)}`),
    );
  }

  private async request(query: string, signal: AbortSignal): Promise<Hit[]> {
    const url = new URL(this.endpoint);
    url.searchParams.set("q", query);
    url.searchParams.set("format", "json");
    const response = await fetch(url, { headers: this.headers, redirect: "manual", signal });
    const { bytes } = await readBody(response.body, MAX_REPLY_BYTES);
    if (response.status === 403) throw new Error("HTTP 403; SearXNG needs json under search.formats in its settings");
    if (response.status !== 200) throw new Error(`HTTP ${response.status}`);
    const reply = replySchema.safeParse(tryParseJson(bytes.toString())).data;
    if (!reply) throw new Error("its reply is not SearXNG's JSON");
    if (reply.results.length === 0 && reply.unresponsive_engines?.length)
      throw new Error(`its engines failed: ${JSON.stringify(reply.unresponsive_engines).slice(0, 300)}`);
    return reply.results.map((hit) => ({ title: hit.title ?? "", url: hit.url ?? "", snippet: hit.content ?? "" }));
  }
}

/** Throws unless the server answers a first query. */
export async function connectSearxng(options: SearxngOptions, cancel: AbortSignal): Promise<Search> {
  const server = new Server(options);
  let goodQuery = "water";
  const first = await server.ask(goodQuery, cancel);
  if (first instanceof Error) throw first;

  /** SearXNG suspends an engine that failed, so the query at fault must not be sent again meanwhile. */
  async function recovery(signal: AbortSignal): Promise<void> {
    const delaysMs = [...(options.retryDelaysMs ?? RETRY_DELAYS_MS)];
    for (;;) {
      const hits = await server.ask(goodQuery, signal);
      if (!(hits instanceof Error)) return;
      if (delaysMs.length === 0) throw hits;
      await sleep(delaysMs.shift(), null, { signal });
    }
  }

  // Only a server that fails a good query too is broken. Otherwise a policy could erase its failures with a bad one.
  return async (query, signal) => {
    const words = plainWords(query);
    if (!words) return [];
    for (let tries = 0; tries < TRIES; tries++) {
      const hits = await server.ask(words, signal);
      if (hits instanceof Error) await recovery(signal);
      else {
        if (hits.length > 0) goodQuery = words;
        return hits;
      }
    }
    return null;
  };
}
