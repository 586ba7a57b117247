import { InputError } from "../../common/errors.js";
import type { Format, FormatOptions } from "./format.js";

/** Each is loaded on use, with the libraries that it needs. */
const FORMATS = {
  jsonl: () => import("./jsonl.js"),
  parquet: () => import("./parquet.js"),
  sft: () => import("./sft.js"),
  atif: () => import("./atif.js"),
} satisfies Record<string, () => Promise<{ open(options: FormatOptions): Format }>>;

export const FORMAT_NAMES = Object.keys(FORMATS) as (keyof typeof FORMATS)[];

export async function openFormat(options: FormatOptions & { readonly format: keyof typeof FORMATS }): Promise<Format> {
  if (options.logs && options.format !== "jsonl") throw new InputError("--logs needs --format jsonl");
  if (options.per_turn && options.format !== "sft") throw new InputError("--per-turn needs --format sft");
  return (await FORMATS[options.format]()).open(options);
}
