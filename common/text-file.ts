// The text files that users give us, however their editors saved them.

import { createReadStream } from "node:fs";
import type { Document, SchemaOptions } from "yaml";
import { InputError, messageOf } from "./errors.js";

function encodingOf(bytes: Uint8Array): string {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return "utf-16le";
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return "utf-16be";
  return "utf-8";
}

export const countLineEnds = (text: string): number => text.match(/\r\n?|\n/g)?.length ?? 0;

/** Names the file in any error. */
export async function* readBytes(
  path: string,
  open = (): AsyncIterable<Buffer> => createReadStream(path),
): AsyncGenerator<Buffer> {
  try {
    yield* open();
  } catch (error) {
    throw error instanceof InputError ? error : new InputError(`cannot read ${path}: ${messageOf(error)}`);
  }
}

/** Decodes UTF-8, or UTF-16 with a byte order mark. Other bytes are refused, not guessed at. No chunk splits a CRLF. */
export async function* decodeText(bytes: AsyncIterable<Buffer>, path: string): AsyncGenerator<string> {
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  let line = 1;
  let held = "";
  const decode = (chunk: Buffer, stream: boolean): string => {
    decoder ??= new TextDecoder(encodingOf(chunk), { fatal: true });
    try {
      return held + decoder.decode(chunk, { stream });
    } catch {
      // A chunk can begin with the end of the last one's character.
      const lossy = held + new TextDecoder(decoder.encoding).decode(chunk).replace(/^\uFFFD{1,3}(?=.*\uFFFD)/s, "");
      const at = line + countLineEnds(lossy.slice(0, Math.max(0, lossy.indexOf("\uFFFD"))));
      throw new InputError(`${path}:${at}: not valid ${decoder.encoding.toUpperCase()}; save the file as UTF-8`);
    }
  };
  for await (const chunk of bytes) {
    const text = decode(chunk, true);
    held = text.endsWith("\r") ? "\r" : "";
    const whole = held ? text.slice(0, -1) : text;
    line += countLineEnds(whole);
    yield whole;
  }
  yield decode(Buffer.alloc(0), false);
}

/** The whole text, with `\n` line ends. */
export async function readTextFile(path: string): Promise<string> {
  const chunks: string[] = [];
  for await (const chunk of decodeText(readBytes(path), path)) chunks.push(chunk.replace(/\r\n?/g, "\n"));
  try {
    return chunks.join("");
  } catch (error) {
    throw new InputError(`cannot read ${path}: ${messageOf(error)}`);
  }
}

export interface YamlFile {
  readonly document: Document.Parsed;
  /** The file and line of an offset, for a message. */
  placeAt(offset?: number): string;
}

/** A file of one document. A syntax error is refused with its line. */
export async function readYamlFile(path: string, options: SchemaOptions = {}): Promise<YamlFile> {
  const { LineCounter, parseDocument } = await import("yaml");
  const lineCounter = new LineCounter();
  const document = parseDocument(await readTextFile(path), { lineCounter, prettyErrors: false, ...options });
  const placeAt = (offset = 0): string => `${path}:${lineCounter.linePos(offset).line}`;
  const [error] = document.errors;
  if (error) throw new InputError(`${placeAt(error.pos[0])}: ${error.message}`);
  return { document, placeAt };
}
