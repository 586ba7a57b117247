import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../../common/errors.js";
import { tryParseJson } from "../../common/json.js";
import { type ShardVersionsState, shardVersionsSchema } from "./shard-versions.js";

export const SHARD_VERSIONS_FILE = "shards.json";

/** Keeps the latest update across a restart, when the only shards that answer can be those that missed it. */
export class ShardVersionsFile {
  private readonly path: string;
  private written = "";

  constructor(store: string) {
    this.path = join(store, SHARD_VERSIONS_FILE);
  }

  read(): ShardVersionsState | undefined {
    if (!existsSync(this.path)) return undefined;
    const state = shardVersionsSchema.safeParse(tryParseJson(readFileSync(this.path, "utf8"))).data;
    if (!state) throw new InputError(`--store: ${this.path} is damaged; resume every shard, and remove it`);
    return state;
  }

  write(state: ShardVersionsState): void {
    const text = JSON.stringify(state);
    if (text === this.written) return;
    writeFileSync(`${this.path}.partial`, text, { flush: true });
    renameSync(`${this.path}.partial`, this.path);
    this.written = text;
  }
}
