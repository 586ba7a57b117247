import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { randomId } from "../../common/digest.js";
import { checkedKey, readKey } from "../../common/secrets.js";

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
