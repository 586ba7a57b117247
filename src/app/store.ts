// A store's folder, and the two small files that it holds beside the databases.
import { existsSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { digestOf, randomId } from "../../common/digest.js";
import { blame } from "../../common/errors.js";
import { checkedKey, readKey } from "../../common/secrets.js";

export const createStore = (store: string): Promise<unknown> =>
  mkdir(store, { recursive: true, mode: 0o700 }).catch(blame("--store"));

export const adminKeyPath = (store: string): string => join(store, "admin.key");

/** From `ROLLCAGE_ADMIN_KEY`, or else from the store. */
export function findAdminKey(store: string): string | undefined {
  const path = adminKeyPath(store);
  return readKey("ROLLCAGE_ADMIN_KEY") ?? (existsSync(path) ? checkedKey(readFileSync(path, "utf8"), path) : undefined);
}

export function generateAdminKey(store: string): string {
  const key = randomId();
  writeFileSync(adminKeyPath(store), `${key}\n`, { mode: 0o600 });
  return key;
}

/** Whoever holds a store's ledger owns the sandboxes with this label. A copy of the store, here or elsewhere, has another. */
export function ownerOf(store: string): string {
  const path = join(store, "owner.id");
  if (!existsSync(path)) writeFileSync(path, randomId(), { flag: "wx" });
  return digestOf([readFileSync(path, "utf8"), hostname(), realpathSync(store)]);
}
