// Who may read the stores through the viewer.
import { createHmac } from "node:crypto";
import type { Context, MiddlewareHandler } from "hono";
import { getCookie, setCookie } from "hono/cookie";
import { ApiError } from "../../common/http/errors.js";
import { type Env, hasKey, sameSecret } from "../../common/http/server.js";

/** Either key opens it. */
export interface Access {
  readonly adminKey: string | undefined;
  readonly linkKey?: string;
}

/** The browser keeps this in place of the key. It opens the viewer, and no other route. */
const passFor = (key: string): string => createHmac("sha256", key).update("viewer").digest("hex");
/** Servers on one host share their cookies. */
const cookieName = (c: Context<Env>): string => `rollcage_viewer_${new URL(c.req.url).port}`;

export const guard =
  (keys: readonly string[]): MiddlewareHandler<Env> =>
  (c, next) => {
    if (keys.some((key) => hasKey(c, key) || sameSecret(getCookie(c, cookieName(c)), passFor(key)))) return next();
    throw new ApiError("unauthorized", "the viewer needs a key, as Authorization: Bearer");
  };

export function grantPass(c: Context<Env>, keys: readonly string[]): void {
  const key = keys.find((each) => hasKey(c, each));
  if (key === undefined) throw new ApiError("unauthorized", "that key does not open the viewer");
  // With no path, the cookie goes to the API's folder only, under whichever prefix a proxy has put that.
  setCookie(c, cookieName(c), passFor(key), { httpOnly: true, sameSite: "Strict", path: "" });
}
