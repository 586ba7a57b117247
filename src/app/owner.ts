import { existsSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { digestOf, randomId } from "../../common/digest.js";

/** Whoever holds a store's ledger owns the sandboxes with this label. A copy of the store, here or elsewhere, has another. */
export function ownerOf(store: string): string {
  const path = join(store, "owner.id");
  if (!existsSync(path)) writeFileSync(path, randomId(), { flag: "wx" });
  return digestOf([readFileSync(path, "utf8"), hostname(), realpathSync(store)]);
}
