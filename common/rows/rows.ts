// Tells what type a file is, and streams its rows. It is opened once, so it can be a pipe.
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { InputError } from "../errors.js";
import { decodeText, readBytes } from "../text-file.js";
import { jsonRows } from "./json.js";
import type { Row } from "./row.js";

const HEAD_LENGTH = 2 ** 16;

const UNREADABLE: readonly (readonly [RegExp, string])[] = [
  [/^PAR1/, "is Parquet inside gzip; unpack it first"],
  [/^(?:PK\p{Cc}{2}|\xD0\xCF.\xE0)/u, "is a spreadsheet or a zip archive; save it as CSV, or unpack it"],
  [/^(?:ARROW1|\xFF{4})/, "is an Arrow file; save it as Parquet"],
  [/^(?:\(\xB5\/\xFD|BZh\d1AY|\xFD7zXZ)/, "is compressed, and not with gzip; unpack it first"],
  [/^version https:\/\/git-lfs/, "is a Git LFS pointer; get the data with git lfs pull"],
  [/^(?:\xFF\xFE\0\0|(?!\xFF\xFE|\xFE\xFF).{0,3}\0)/s, "is not UTF-8 text; save the file as UTF-8"],
];

/** Gives the first chunks, and all of them again. */
async function peek<T extends { length: number }>(source: AsyncGenerator<T>): Promise<[T[], AsyncGenerator<T>]> {
  const head: T[] = [];
  for (let length = 0; length < HEAD_LENGTH; ) {
    const { done, value } = await source.next();
    if (done) break;
    head.push(value);
    length += value.length;
  }
  async function* all(): AsyncGenerator<T> {
    yield* head;
    yield* source;
  }
  return [head, all()];
}

const magicOf = (head: Buffer[]): string => Buffer.concat(head).toString("latin1", 0, 64);

function textType(path: string, head: string): "json" | "yaml" | "csv" {
  const extension = /\.(\w+)(?:\.gz)?$/.exec(path.toLowerCase())?.[1] ?? "";
  const isJson = /^\s*(?:\{|\[\s*[{\]])/.test(head);
  if (["yaml", "yml"].includes(extension)) return /^\s*\{".*\}\s*\{"/.test(head) ? "json" : "yaml";
  if (isJson) return "json";
  if (["csv", "tsv"].includes(extension)) return "csv";
  const firstLine = /^[ \t]*([^#\s].*)/m.exec(head)?.[1] ?? "{";
  if (/^(?:---|%YAML|-(?: |$)|[\w-]+:(?: |$))/.test(firstLine)) return "yaml";
  return /^[[{]/.test(firstLine) || ["json", "jsonl", "ndjson"].includes(extension) ? "json" : "csv";
}

async function* textRows(bytes: AsyncGenerator<Buffer>, path: string): AsyncGenerator<Row> {
  const [start, all] = await peek(bytes);
  const [, problem] = UNREADABLE.find(([magic]) => magic.test(magicOf(start))) ?? [];
  if (problem) throw new InputError(`${path} ${problem}`);
  const [first, chunks] = await peek(decodeText(all, path));
  const head = first.join("");
  const type = textType(path, head);
  if (type === "json") yield* jsonRows(chunks, path, head);
  else if (type === "yaml") yield* (await import("./yaml.js")).yamlRows(chunks, path);
  else yield* (await import("./csv.js")).csvRows(chunks, path, head);
}

/** A fault in one row is that row's `error`. A fault that stops the reading is an `InputError`. */
export async function* readRows(path: string): AsyncGenerator<Row> {
  const file = readBytes(path);
  try {
    const [start, bytes] = await peek(file);
    const magic = magicOf(start);
    // An error in the pipeline also ends the iteration.
    const unzip = (): AsyncIterable<Buffer> => pipeline(bytes, createGunzip(), () => undefined);
    if (magic.startsWith("PAR1")) yield* (await import("./parquet.js")).parquetRows(path);
    else yield* textRows(magic.startsWith("\x1F\x8B") ? readBytes(path, unzip) : bytes, path);
  } finally {
    await file.return(undefined);
  }
}
