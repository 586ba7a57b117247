import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { randomId } from "./shared/digest.js";
import { InputError } from "./shared/errors.js";

export const adminKeyPath = (store: string): string => join(store, "admin.key");

/** From `ROLLCAGE_ADMIN_KEY`, or else from the store. */
export function findAdminKey(store: string): string | undefined {
  const path = adminKeyPath(store);
  const key = process.env.ROLLCAGE_ADMIN_KEY?.trim() || (existsSync(path) ? readFileSync(path, "utf8").trim() : "");
  if (/[^ -~]/.test(key)) throw new InputError("the admin key must be printable ASCII, since it travels in a header");
  return key || undefined;
}

export function generateAdminKey(store: string): string {
  const key = randomId();
  writeFileSync(adminKeyPath(store), `${key}\n`, { mode: 0o600 });
  return key;
}
