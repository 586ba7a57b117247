// Gives a task the images of its row, each in its place in the prompt, and as data.
import { existsSync, readFileSync, statSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { MAX_BODY_BYTES } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { BASE64_START, dataOfUrl, dataUrl, imageHeader, MAX_IMAGE_BYTES, MAX_IMAGES } from "../../common/images.js";
import { isRecord } from "../../common/json.js";
import { type Content, contentOf, imagePart, imageSource, isImage, type Part, partsOf } from "../task/content.js";
import { imagesOf, messagesOf, withContents } from "../task/prompt.js";
import { unpack } from "../task/stored.js";
import type { Task } from "../task/task.js";
import { ColumnError, type Columns, valueAt } from "./format.js";

const PLACEHOLDER = "<image>";
/** In base64. Each call repeats them, and the episode needs room too. */
const MAX_TOTAL_CHARS = MAX_BODY_BYTES - 4 * 2 ** 20;
const EXTENSION = /\.(png|jpe?g|jfif|webp|gif|bmp|tiff?|avif|heic|svg)"?$/i;
const NAMES_IMAGE = new RegExp(`^(data:image/|https?://)|${EXTENSION.source}`, "i");
const IS_BASE64 = new RegExp(`^${BASE64_START}[\\w+/\\s-]{20}`);

/** In the order in which they count. The last is that of Hugging Face's image folders. */
const COLUMNS = ["images", "decoded_image", "image", "image_path", "image_url", "img", "file_name"];

export interface ImageColumn {
  readonly name: string;
  readonly sources: readonly string[];
}

const listOf = (value: unknown): unknown[] => [value ?? []].flat().filter((each) => each !== null && each !== "");

/** It holds one image, or a list of them. */
export function imageColumn(row: Columns, name: string): ImageColumn {
  const { value, problem } = unpack(valueAt(row, name));
  if (problem && !NAMES_IMAGE.test(String(value))) throw new ColumnError(name, problem);
  const sources = listOf(value).map((each) => imageSource(each));
  if (sources.includes("")) throw new ColumnError(name, "an image must be a path, a data: URL, or {bytes, path}");
  return { name, sources };
}

/** As Parquet gives one: bare, or as Hugging Face stores it. */
const isStoredImage = (value: unknown): boolean =>
  [value]
    .flat()
    .some((each) =>
      isRecord(each) ? "bytes" in each && NAMES_IMAGE.test(imageSource(each)) : String(each).startsWith("data:image/"),
    );

/** Parquet gives so the bytes of a type that it does not know. */
const isBinary = (text: string): boolean => text.includes("\0");

/** The column is one for images, and holds nothing else, such as a container's name or a document's. */
export function isImageColumn(row: Columns, name: string): boolean {
  if (!COLUMNS.includes(name)) return false;
  const { value, problem } = unpack(valueAt(row, name));
  const looksSo = (each: unknown): boolean => {
    const source = imageSource(each);
    if (name === "file_name") return EXTENSION.test(source);
    if (isRecord(each)) return "bytes" in each || source !== "";
    return !!problem || NAMES_IMAGE.test(source) || IS_BASE64.test(source) || isBinary(source);
  };
  const listed = listOf(value);
  return name === "images" || listed.length === 0 || listed.some(looksSo);
}

/** In a table of questions. */
export function questionImages(row: Columns): ImageColumn {
  for (const name of COLUMNS.filter((each) => isImageColumn(row, each))) {
    const column = imageColumn(row, name);
    if (column.sources.length > 0) return column;
  }
  const other = Object.keys(row).find((name) => isStoredImage(row[name]));
  if (other) throw new ColumnError(other, "holds an image; name the column images to show it, or else drop it");
  return { name: "images", sources: [] };
}

/** Its type is taken from the file. A trainer's task has no `folder`, and can name no file. */
function asData(source: string, folder: string | undefined): string {
  const data = dataOfUrl(source) ?? (IS_BASE64.test(source) ? source : undefined);
  if (data !== undefined) return checkedUrl(Buffer.from(data, "base64"));
  if (isBinary(source)) throw new Error("it must be a PNG, JPEG, WebP or GIF file");
  if (/^(?!file:)[a-z][a-z0-9+.-]*:\/\//i.test(source))
    throw new Error("a URL is never fetched; download the file, and give its path");
  if (folder === undefined) throw new Error("a task that is posted can name no file; give a data: URL");
  const pathOf = (name: string): string =>
    /^file:/i.test(name) ? fileURLToPath(name) : resolve(folder, name.replaceAll("\\", "/"));
  // A Mac writes an accent apart from its letter, and finds a file by either spelling.
  const path =
    [source, source.normalize("NFC"), source.normalize("NFD")].map(pathOf).find(existsSync) ?? pathOf(source);
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats?.isFile()) throw new Error(`there is no file ${path}`);
  if (stats.size > MAX_IMAGE_BYTES) throw new Error(`it has over ${MAX_IMAGE_BYTES} bytes`);
  return checkedUrl(readFileSync(path));
}

const checkedUrl = (bytes: Buffer): string => dataUrl(imageHeader(bytes).mediaType, bytes);

const withPlaces = (content: Content): Part[] =>
  partsOf(content).flatMap((part): Part[] =>
    isImage(part)
      ? [part]
      : part.text.split(PLACEHOLDER).flatMap((text, at) => [...(at > 0 ? [imagePart("")] : []), ...partsOf(text)]),
  );

/** Each of the column's images takes the next place. With none in the text, they stand before the one question. */
function placed(task: Task, { name, sources }: ImageColumn): Task {
  const marked = sources.length > 0 ? withContents(task, (content) => contentOf(withPlaces(content))) : task;
  const urls = imagesOf(marked);
  const places = urls.filter((url) => url === "").length;
  if (places === sources.length) {
    const waiting = [...sources];
    const fill = (part: Part): Part => (isImage(part) && !part.image_url.url ? imagePart(waiting.shift() ?? "") : part);
    return places > 0 ? withContents(marked, (content) => contentOf(partsOf(content).map(fill))) : task;
  }
  if (urls.length > 0 || messagesOf(task).filter(({ role }) => role === "user" || role === "tool").length > 1)
    throw new ColumnError(name, `it has ${sources.length}, and the prompt has ${places} ${PLACEHOLDER} for them`);
  return withContents(task, (content) => contentOf([...sources.map(imagePart), ...partsOf(content)]));
}

/** A task with no images is given back as it is. Throws a `ColumnError`. */
export function withImages(given: Task, column: ImageColumn, folder: string | undefined): Task {
  const task = placed(given, column);
  const { length: count } = imagesOf(task);
  if (count === 0) return given;
  const field = column.sources.length > 0 ? column.name : "prompt";
  if (count > MAX_IMAGES) throw new ColumnError(field, `a prompt can have ${MAX_IMAGES} images at most`);
  const hint = ["images", "prompt"].includes(field) ? "" : ". If it is no part of the question, rename the column";
  let [number, total] = [0, 0];
  const read = (part: Part): Part => {
    if (!isImage(part)) return part;
    const { url: source } = part.image_url;
    const label =
      source.length > 200 || source.startsWith("data:") || isBinary(source) ? `image ${number + 1}` : source;
    number++;
    try {
      const url = asData(source, folder);
      total += url.length;
      if (total > MAX_TOTAL_CHARS) throw new Error("with it, the images are too large for one call");
      return imagePart(url);
    } catch (error) {
      throw new ColumnError(field, `${label}: ${messageOf(error)}${hint}`);
    }
  };
  return withContents(task, (content) => contentOf(partsOf(content).map(read)));
}
