import { homedir } from "node:os";
import { join, resolve } from "node:path";

export function cacheFolder(): string {
  return resolve(
    process.env.ROLLCAGE_CACHE || join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "rollcage"),
  );
}
