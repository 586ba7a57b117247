import { z } from "zod";

export const httpUrlSchema = z.url({ protocol: /^https?$/, error: "must be an http:// or https:// URL" });

/** Appends a route to a base URL, keeping the base's path prefix and both queries. */
export function joinUrl(base: string, route: string): URL {
  const url = new URL(base);
  const { pathname, search } = new URL(route, "http://route");
  url.pathname = url.pathname.replace(/\/+$/, "") + pathname;
  url.search = [url.search.slice(1), search.slice(1)].filter(Boolean).join("&");
  return url;
}

/** The URL without the parts that can hold a secret. */
export function displayUrl(url: string | URL): string {
  const { origin, pathname } = new URL(url);
  return origin + pathname.replace(/\/$/, "");
}

export const portOf = ({ port, protocol }: URL): number => Number(port || (protocol === "https:" ? 443 : 80));
