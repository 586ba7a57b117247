import { createHmac } from "node:crypto";
import { readFile } from "node:fs/promises";
import type { Context, Hono, MiddlewareHandler } from "hono";
import { getCookie, setCookie } from "hono/cookie";
import { secureHeaders } from "hono/secure-headers";
import { packageFile } from "../../common/files.js";
import { ApiError } from "../../common/http/errors.js";
import { type Env, hasKey, sameSecret } from "../../common/http/server.js";
import { Thread } from "../../common/thread.js";
import type { PageReply, PageRequest, ViewerOptions } from "./api.js";
import { QUERIES, type Topic } from "./queries.js";

export const VIEWER_PATH = "/view/";

const FILES = {
  "index.html": "text/html; charset=utf-8",
  "page.js": "text/javascript; charset=utf-8",
  "page.css": "text/css; charset=utf-8",
  "icon.svg": "image/svg+xml",
};

const [SELF, NONE] = [["'self'"], ["'none'"]];
const HEADERS = secureHeaders({
  contentSecurityPolicy: {
    defaultSrc: NONE,
    scriptSrc: SELF,
    styleSrc: SELF,
    imgSrc: SELF,
    connectSrc: SELF,
    baseUri: NONE,
    formAction: NONE,
    frameAncestors: NONE,
    // With no policy allowed, the browser refuses every attempt to parse a string as markup.
    requireTrustedTypesFor: ["'script'"],
    trustedTypes: NONE,
  },
  strictTransportSecurity: false,
});

/** Either key opens it. */
interface Access {
  readonly adminKey: string | undefined;
  readonly linkKey?: string;
}

/** The browser keeps this in place of the key. It opens the viewer, and no other route. */
const passFor = (key: string): string => createHmac("sha256", key).update("viewer").digest("hex");
/** Servers on one host share their cookies. */
const cookieName = (c: Context<Env>): string => `rollcage_viewer_${new URL(c.req.url).port}`;

const guard =
  (keys: readonly string[]): MiddlewareHandler<Env> =>
  (c, next) => {
    if (keys.some((key) => hasKey(c, key) || sameSecret(getCookie(c, cookieName(c)), passFor(key)))) return next();
    throw new ApiError("unauthorized", "the viewer needs a key, as Authorization: Bearer");
  };

function grantPass(c: Context<Env>, keys: readonly string[]): void {
  const key = keys.find((each) => hasKey(c, each));
  if (key === undefined) throw new ApiError("unauthorized", "that key does not open the viewer");
  // With no path, the cookie goes to the API's folder only, under whichever prefix a proxy has put that.
  setCookie(c, cookieName(c), passFor(key), { httpOnly: true, sameSite: "Strict", path: "" });
}

export type ViewerThread = Thread<PageRequest, PageReply>;

export const viewerThread = (options: ViewerOptions): ViewerThread =>
  new Thread("the viewer", "dist/src/viewer/worker.js", options);

/** The page itself holds no data, so anyone may load it. It asks for the key when the API does. */
export function addViewerRoutes(app: Hono<Env>, thread: ViewerThread, access: Access): void {
  const keys = [access.adminKey, access.linkKey].filter((key) => key !== undefined);
  app.use(`${VIEWER_PATH}*`, HEADERS);
  app.get("/view", (c) => c.redirect("view/"));
  for (const [name, type] of Object.entries(FILES))
    app.get(VIEWER_PATH + name.replace("index.html", ""), async (c) =>
      c.body(await readFile(packageFile(`dist/viewer/${name}`)), 200, {
        "content-type": type,
        "cache-control": "no-cache",
      }),
    );
  app.post(`${VIEWER_PATH}api/pass`, (c) => {
    grantPass(c, keys);
    return c.body(null, 204);
  });
  for (const topic of [...(Object.keys(QUERIES) as Topic[]), "image" as const])
    app.get(`${VIEWER_PATH}api/${topic}`, guard(keys), async (c) => {
      const { json, type } = await thread.ask({ topic, query: c.req.query() });
      return c.body(json, 200, { "content-type": type, "cache-control": "no-store" });
    });
}
