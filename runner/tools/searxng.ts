import { unescape as percentDecoded } from "node:querystring";
import { getGlobalDispatcher } from "undici";
import { z } from "zod";
import { withDeadline } from "../../common/async.js";
import { messageOf } from "../../common/errors.js";
import { HttpClient } from "../../common/http/client.js";
import { tryParseJson } from "../../common/json.js";
import { retry } from "../../common/retry.js";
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

function clientOf({ url, key }: SearxngOptions): HttpClient {
  const base = new URL(url);
  base.pathname = base.pathname.replace(/(\/search)?\/*$/, "");
  for (const name of ["q", "format"]) base.searchParams.delete(name);
  const login = Buffer.from(percentDecoded(`${base.username}:${base.password}`)).toString("base64");
  const headers = {
    accept: "application/json",
    "user-agent": "rollcage",
    ...((base.username || base.password) && { authorization: `Basic ${login}` }),
  };
  return new HttpClient(base.href, { key, headers, dispatcher: getGlobalDispatcher() });
}

async function hitsOf(http: HttpClient, q: string, signal: AbortSignal): Promise<Hit[]> {
  const route = `/search?${new URLSearchParams({ q, format: "json" })}`;
  const { status, text } = await http.read({ route, signal }, MAX_REPLY_BYTES);
  if (status === 403) throw new Error("HTTP 403; SearXNG needs json under search.formats in its settings");
  if (status !== 200) throw new Error(`HTTP ${status}`);
  const reply = replySchema.safeParse(tryParseJson(text)).data;
  if (!reply) throw new Error("its reply is not SearXNG's JSON");
  if (reply.results.length === 0 && reply.unresponsive_engines?.length)
    throw new Error(`its engines failed: ${http.excerpt(JSON.stringify(reply.unresponsive_engines))}`);
  return reply.results.map((hit) => ({ title: hit.title ?? "", url: hit.url ?? "", snippet: hit.content ?? "" }));
}

/** Throws unless the server answers a first query. */
export async function connectSearxng(options: SearxngOptions, cancel: AbortSignal): Promise<Search> {
  const http = clientOf(options);
  const ask = (query: string, signal: AbortSignal): Promise<Hit[]> =>
    withDeadline(TIMEOUT_S, signal, (stop) => hitsOf(http, query, stop)).catch((error: unknown) => {
      throw new Error(`${http.address}/search: ${messageOf(error)}`);
    });
  let goodQuery = "water";
  await ask(goodQuery, cancel);

  // Only a server that fails a good query too is broken. Otherwise a policy could erase its failures with a bad one.
  return async (query, signal) => {
    const words = plainWords(query);
    if (!words) return [];
    for (let tries = 0; tries < TRIES; tries++) {
      const hits = await ask(words, signal).catch(() => null);
      if (hits?.length) goodQuery = words;
      if (hits) return hits;
      // SearXNG suspends an engine that failed, so the query at fault must not be sent again meanwhile.
      await retry(() => ask(goodQuery, signal), { restsMs: options.retryDelaysMs ?? RETRY_DELAYS_MS, signal });
    }
    return null;
  };
}
