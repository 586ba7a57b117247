import { fired } from "../../common/async.js";
import { randomId } from "../../common/digest.js";
import { InputError, messageOf } from "../../common/errors.js";
import { baseApp, listen } from "../../common/http/server.js";
import { log } from "../../common/log.js";
import { addSecrets } from "../../common/secrets.js";
import { modelFolder, TOKENIZER_FILES } from "../../gateway/model/files.js";
import type { Context } from "../app/context.js";
import { findAdminKey } from "../app/store.js";
import { byteProgress } from "../observe/progress.js";
import type { Config } from "../settings/commands.js";
import { addViewerRoutes, VIEWER_PATH, viewerThread } from "../viewer/routes.js";

export async function view(config: Config<"view">, { cleanup, cancel }: Context): Promise<void> {
  const { store: stores, host, port } = config;
  const adminKey = stores.map(findAdminKey).find(Boolean);
  addSecrets([adminKey]);
  // A link is pasted and kept in a browser's history, so its key opens nothing else, and ends with this process.
  const linkKey = randomId();
  const model = config.model && (await modelFolder(config.model, TOKENIZER_FILES, byteProgress(), cancel));
  const thread = cleanup.own(viewerThread({ stores, model }));
  await thread.ask({ topic: "runs", query: {} }).catch((error: unknown) => {
    throw new InputError(messageOf(error));
  });

  const app = baseApp(() => cancel.aborted);
  app.get("/", (c) => c.redirect(`.${VIEWER_PATH}`));
  addViewerRoutes(app, thread, { adminKey, linkKey });
  const { url } = cleanup.own(await listen(app, host, port));
  log.info(`The viewer is at ${url}${VIEWER_PATH}#key=${linkKey}`);
  await fired(cancel);
}
