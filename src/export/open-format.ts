import { InputError } from "../../common/errors.js";
import type { Config } from "../settings/commands.js";
import type { FormatName } from "../settings/stores.js";
import type { Format } from "./format.js";

/** Each is loaded on use, with the libraries that it needs. */
const FORMATS: Record<FormatName, (config: Config<"export">) => Promise<Format>> = {
  jsonl: async ({ logs }) => (await import("./jsonl.js")).jsonlFormat(logs),
  parquet: async () => new (await import("./parquet.js")).ParquetFormat(),
  sft: async ({ per_turn, outcome }) => new (await import("./sft.js")).SftFormat(per_turn, outcome),
  atif: async () => (await import("./atif.js")).atifFormat,
};

export function openFormat(config: Config<"export">): Promise<Format> {
  if (config.logs && config.format !== "jsonl") throw new InputError("--logs needs --format jsonl");
  if (config.per_turn && config.format !== "sft") throw new InputError("--per-turn needs --format sft");
  return FORMATS[config.format](config);
}
