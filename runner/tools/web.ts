// Reads a page that the policy chose. It uses `fetch`, not the HTTP client, since any site can compress its pages.

import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";
import type { LookupFunction } from "node:net";
import { Agent, fetch, type Response } from "undici";
import { withDeadline } from "../../common/async.js";
import { readBody } from "../../common/http/client.js";
import { portOf } from "../../common/http/url.js";
import { imageHeader } from "../../common/images.js";
import type { AllowList } from "./allow-list.js";
import { htmlToText } from "./html.js";
import type { ToolImage } from "./toolbox.js";

export const MAX_PAGE_BYTES = 2 * 1024 * 1024;
/** Each later call repeats it, and some agents take no larger one. */
const MAX_IMAGE_BYTES = 3 * 1024 * 1024;
const MAX_REDIRECTS = 5;
const REDIRECTS = [301, 302, 303, 307, 308];
const HEADERS = { "user-agent": "rollcage", accept: "text/html, text/*;q=0.9, */*;q=0.5" };

export interface Web {
  readonly allowed: AllowList;
  readonly resolve?: (host: string) => Promise<LookupAddress[]>;
  readonly timeoutS?: number;
}

/** The socket is given only addresses that passed, so a name cannot resolve one way for us and another for it. */
function checkedLookup(
  { allowed, resolve = (host) => lookup(host, { all: true }) }: Web,
  port: number,
): LookupFunction {
  const check = async (host: string): Promise<LookupAddress[]> => {
    const addresses = (await resolve(host)).filter(({ address }) => allowed.mayDial(address, port));
    if (addresses.length === 0) throw new Error(`${host} has a private address, which is not allowed`);
    return addresses;
  };
  return (host, _options, done) =>
    void check(host).then(
      (addresses) => done(null, addresses),
      (error: Error) => done(error, []),
    );
}

function decoded(bytes: Buffer, charset = "utf-8"): string {
  try {
    // Unless it streams, Node reads windows-1252 as Latin-1, which makes control characters of quotes and dashes.
    return new TextDecoder(charset).decode(bytes, { stream: true });
  } catch {
    return bytes.toString();
  }
}

async function imageOf({ body }: Response): Promise<ToolImage> {
  const { bytes, isCut } = await readBody(body, MAX_IMAGE_BYTES);
  if (isCut) throw new Error(`it is an image of over ${MAX_IMAGE_BYTES} bytes`);
  return { mediaType: imageHeader(bytes).mediaType, bytes };
}

async function pageOf(response: Response, seesImages: boolean): Promise<string | ToolImage> {
  const { status, ok, headers, body } = response;
  if (!ok) throw new Error(`HTTP ${status}`);
  const type = headers.get("content-type") ?? "text/plain";
  if (seesImages && /^image\//i.test(type)) return imageOf(response);
  if (!/^(text\/|application\/([\w.-]+\+)?(json|xml)\b)/i.test(type))
    throw new Error(`it is ${type}, which is not text`);
  const { bytes, isCut } = await readBody(body, MAX_PAGE_BYTES);
  const isHtml = /html/i.test(type);
  const declared = isHtml ? `${type} ${bytes.toString("latin1", 0, 1024)}` : type;
  const source = decoded(bytes, /charset=["']?([\w-]+)/i.exec(declared)?.[1]);
  return (isHtml ? htmlToText(source) : source) + (isCut ? `\n[the page was cut at ${MAX_PAGE_BYTES} bytes]` : "");
}

async function follow(
  web: Web,
  url: URL,
  redirectsLeft: number,
  signal: AbortSignal,
  seesImages: boolean,
): Promise<string | ToolImage> {
  if (!/^https?:$/.test(url.protocol) || url.username || url.password)
    throw new Error("only http and https URLs with no login can be fetched");
  if (!web.allowed.mayAsk(url)) throw new Error(`${url.host} is not an allowed host`);
  const dispatcher = new Agent({ connect: { lookup: checkedLookup(web, portOf(url)), autoSelectFamily: true } });
  try {
    const response = await fetch(url, { dispatcher, headers: HEADERS, redirect: "manual", signal });
    const location = REDIRECTS.includes(response.status) && response.headers.get("location");
    if (!location) return await pageOf(response, seesImages);
    if (redirectsLeft === 0) throw new Error(`it redirects more than ${MAX_REDIRECTS} times`);
    return await follow(web, new URL(location, url), redirectsLeft - 1, signal, seesImages);
  } finally {
    await dispatcher.destroy();
  }
}

export function readPage(web: Web, url: URL, cancel: AbortSignal, seesImages = false): Promise<string | ToolImage> {
  const { timeoutS = 20 } = web;
  return withDeadline(timeoutS, cancel, (signal) =>
    follow(web, url, MAX_REDIRECTS, signal, seesImages).catch((error: unknown) => {
      throw signal.aborted ? new Error(`it took over ${timeoutS} s`) : error;
    }),
  );
}
