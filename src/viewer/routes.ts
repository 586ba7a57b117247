import { readFile } from "node:fs/promises";
import type { Hono } from "hono";
import { secureHeaders } from "hono/secure-headers";
import { packageFile } from "../../common/files.js";
import type { Env } from "../../common/http/server.js";
import { type Access, grantPass, guard } from "./access.js";
import { QUERIES, type Topic } from "./api.js";
import type { ReadingThread } from "./reading-thread.js";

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

/** The page itself holds no data, so anyone may load it. It asks for the key when the API does. */
export function addViewerRoutes(app: Hono<Env>, thread: ReadingThread, access: Access): void {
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
  for (const topic of Object.keys(QUERIES) as Topic[])
    app.get(`${VIEWER_PATH}api/${topic}`, guard(keys), async (c) =>
      c.body(await thread.ask(topic, c.req.query()), 200, {
        "content-type": "application/json",
        "cache-control": "no-store",
      }),
    );
}
