// Reads a local corpus: a file of rows, or a folder of such files and of documents.

import { readdir, stat } from "node:fs/promises";
import { basename, join, relative } from "node:path";
import { z } from "zod";
import { describeIssues, InputError, messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { readRows } from "../../common/rows/rows.js";
import { readTextFile } from "../../common/text-file.js";
import { hasText } from "../task/fields.js";
import { htmlToText } from "./html.js";

/** The index is held in memory. */
const MAX_CORPUS_MB = 20;
const DOCUMENT = /\.(md|markdown|txt|rst|html?)$/i;
const ROWS = /\.(jsonl|ndjson|json|csv|tsv|parquet)$/i;

export interface Document {
  readonly url: string;
  readonly title: string;
  readonly text: string;
}

const field = z.union([z.string(), z.number().transform(String)], "must be text").nullish();
const rowSchema = z.object(
  { id: field, _id: field, url: field, title: field, text: field, contents: field, content: field },
  "a document must be an object",
);

const corpusUrl = (id: string): string => `corpus:${id.replace(/\s/g, encodeURIComponent)}`;

async function filesIn(folder: string): Promise<string[]> {
  const entries = (await readdir(folder, { withFileTypes: true })).filter(({ name }) => !name.startsWith("."));
  const files: string[][] = [];
  for (const entry of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const path = join(folder, entry.name);
    files.push(entry.isDirectory() ? await filesIn(path) : [path]);
  }
  return files.flat();
}

/** Gives each document with the place that it came from. */
async function* documentsIn(path: string, name: string): AsyncGenerator<[string, Document]> {
  if (DOCUMENT.test(path)) {
    const source = await readTextFile(path);
    const text = (/\.html?$/i.test(path) ? htmlToText(source) : source).trim();
    yield [path, { url: corpusUrl(name), title: /^(?:#+ )?(.+)/.exec(text)?.[1] ?? name, text }];
    return;
  }
  let count = 0;
  for await (const { line, value, error } of readRows(path)) {
    const place = `${path}:${line}`;
    if (error) throw new InputError(`${place}: ${error}`);
    const parsed = rowSchema.safeParse(value);
    if (!parsed.success) throw new InputError(`${place}: ${describeIssues(parsed.error)}`);
    const row = parsed.data;
    const text = row.text ?? row.contents ?? row.content;
    if (text == null) throw new InputError(`${place}: a document needs text, contents or content`);
    count++;
    const id = row.id || row._id || `${name}/${count}`;
    yield [place, { url: row.url?.trim() || corpusUrl(id), title: row.title || id, text: text.trim() }];
  }
}

async function read(root: string): Promise<Document[]> {
  const isFolder = (await stat(root)).isDirectory();
  const found = isFolder ? await filesIn(root) : [root];
  const files = found.filter((path) => !isFolder || DOCUMENT.test(path) || ROWS.test(path));
  if (files.length < found.length)
    log.info(`Note: the corpus leaves out ${found.length - files.length} of its files, which are of unknown kinds.`);

  const tooLarge = new InputError(`${root} is over ${MAX_CORPUS_MB} MB; serve it from a search server`);
  const documents: Document[] = [];
  const placeOfUrl = new Map<string, string>();
  let size = 0;
  for (const path of files) {
    if ((await stat(path)).size > MAX_CORPUS_MB * 1e6) throw tooLarge;
    for await (const [place, document] of documentsIn(path, isFolder ? relative(root, path) : basename(path))) {
      size += document.text.length;
      if (size > MAX_CORPUS_MB * 1e6) throw tooLarge;
      const earlier = placeOfUrl.get(document.url);
      if (earlier) throw new InputError(`${place}: ${document.url} is also at ${earlier}`);
      placeOfUrl.set(document.url, place);
      if (hasText(document.text)) documents.push(document);
    }
  }
  if (documents.length === 0) throw new InputError(`${root} holds no documents`);
  return documents;
}

export const readCorpus = (root: string): Promise<Document[]> =>
  read(root).catch((error: unknown) => {
    throw error instanceof InputError ? error : new InputError(`cannot read ${root}: ${messageOf(error)}`);
  });
