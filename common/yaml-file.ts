import { type Document, LineCounter, parseDocument, type SchemaOptions } from "yaml";
import { InputError } from "./errors.js";
import { readTextFile } from "./text-file.js";

export interface YamlFile {
  readonly document: Document.Parsed;
  /** The file and line of an offset, for a message. */
  placeAt(offset?: number): string;
}

/** A file of one document. A syntax error is refused with its line. */
export async function readYamlFile(path: string, options: SchemaOptions = {}): Promise<YamlFile> {
  const lineCounter = new LineCounter();
  const document = parseDocument(await readTextFile(path), { lineCounter, prettyErrors: false, ...options });
  const placeAt = (offset = 0): string => `${path}:${lineCounter.linePos(offset).line}`;
  const [error] = document.errors;
  if (error) throw new InputError(`${placeAt(error.pos[0])}: ${error.message}`);
  return { document, placeAt };
}
