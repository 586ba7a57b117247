import { readFile } from "node:fs/promises";
import { InputError, messageOf } from "./errors.js";

function encodingOf(bytes: Buffer): string {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return "utf-16le";
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return "utf-16be";
  return "utf-8";
}

/** Reads UTF-8, or UTF-16 with a byte order mark, and gives `\n` line ends. Other bytes are refused, not guessed at. */
export async function readTextFile(path: string): Promise<string> {
  const bytes = await readFile(path).catch((error: unknown) => {
    throw new InputError(`cannot read ${path}: ${messageOf(error)}`);
  });
  const encoding = encodingOf(bytes);
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
  } catch (error) {
    if (!(error instanceof TypeError)) throw new InputError(`cannot read ${path}: ${messageOf(error)}`);
    const lossy = new TextDecoder(encoding).decode(bytes);
    const line = lossy.slice(0, lossy.indexOf("\uFFFD")).split("\n").length;
    throw new InputError(`${path}:${line}: not valid ${encoding.toUpperCase()}; save the file as UTF-8`);
  }
}
