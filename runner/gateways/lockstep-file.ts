import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../../common/errors.js";
import { tryParseJson } from "../../common/json.js";
import { type LockstepState, lockstepSchema } from "./lockstep.js";

export const LOCKSTEP_FILE = "shards.json";

/** Keeps the latest update across a restart, when the only shards that answer can be those that missed it. */
export class LockstepFile {
  private readonly path: string;
  private written = "";

  constructor(store: string) {
    this.path = join(store, LOCKSTEP_FILE);
  }

  read(): LockstepState | undefined {
    if (!existsSync(this.path)) return undefined;
    const state = lockstepSchema.safeParse(tryParseJson(readFileSync(this.path, "utf8"))).data;
    if (!state) throw new InputError(`--store: ${this.path} is damaged; resume every shard, and remove it`);
    return state;
  }

  write(state: LockstepState): void {
    const text = JSON.stringify(state);
    if (text === this.written) return;
    writeFileSync(`${this.path}.partial`, text, { flush: true });
    renameSync(`${this.path}.partial`, this.path);
    this.written = text;
  }
}
