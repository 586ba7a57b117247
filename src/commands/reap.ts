import { existsSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../../common/errors.js";
import { LEDGER_FILE, Ledger } from "../../runner/ledger/ledger.js";
import { sandboxesFor } from "../../runner/sandbox/index.js";
import type { Context } from "../app/context.js";
import { ownerOf } from "../app/store.js";
import type { Config } from "../settings/commands.js";

/** Gives the number of sandboxes removed. */
export async function reap(config: Config<"reap">, { cleanup, cancel }: Context): Promise<number> {
  const { store } = config;
  if (!existsSync(join(store, LEDGER_FILE))) throw new InputError(`--store: no runner has used ${store}`);
  // While we hold the ledger, none of this store's sandboxes has a living runner.
  cleanup.own(new Ledger(store, "write"));
  const context = { owner: () => ownerOf(store), privatePaths: [], cancel };
  const sandboxes = await sandboxesFor(config, context);
  return sandboxes.reap();
}
