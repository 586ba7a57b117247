// Gives a task the images of its row, each in its place in the prompt, and as data.
import { readFileSync, statSync } from "node:fs";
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
const NAMES_IMAGE = /^(data:image\/|https?:\/\/)|\.(png|jpe?g|webp|gif|bmp|tiff?|avif|heic|svg)$/i;
const IS_BASE64 = new RegExp(`^${BASE64_START}[\\w+/\\s-]{20}`);

/** In the order in which they count. The last is that of Hugging Face's image folders. */
const COLUMNS = ["images", "decoded_image", "image", "image_path", "image_url", "img", "file_name"];

export interface ImageColumn {
  readonly name: string;
  readonly sources: readonly string[];
}

/** It holds one image, or a list of them. */
export function imageColumn(row: Columns, name: string): ImageColumn {
  const { value, problem } = unpack(valueAt(row, name));
  if (problem && !NAMES_IMAGE.test(String(value))) throw new ColumnError(name, problem);
  const listed = [value ?? []].flat().filter((each) => each !== null && each !== "");
  const sources = listed.map((each) => imageSource(each));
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

/** In a table of questions. Under another name than `images`, text may be something else, such as a container's name. */
export function questionImages(row: Columns): ImageColumn {
  const isImageText = (text: string): boolean => NAMES_IMAGE.test(text.trim()) || IS_BASE64.test(text);
  for (const name of COLUMNS) {
    const { value, problem } = unpack(valueAt(row, name));
    const isOther = typeof value === "string" ? !problem && !isImageText(value) : typeof value !== "object";
    if (name !== "images" && isOther) continue;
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
  if (/^(?!file:)[a-z][a-z0-9+.-]*:\/\//i.test(source))
    throw new Error("a URL is never fetched; download the file, and give its path");
  if (folder === undefined) throw new Error("a task that is posted can name no file; give a data: URL");
  const path = /^file:/i.test(source) ? fileURLToPath(source) : resolve(folder, source.replaceAll("\\", "/"));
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
  let [number, total] = [0, 0];
  const read = (part: Part): Part => {
    if (!isImage(part)) return part;
    const { url: source } = part.image_url;
    const label = source.length > 200 || source.startsWith("data:") ? `image ${number + 1}` : source;
    number++;
    try {
      const url = asData(source, folder);
      total += url.length;
      if (total > MAX_TOTAL_CHARS) throw new Error("with it, the images are too large for one call");
      return imagePart(url);
    } catch (error) {
      throw new ColumnError(field, `${label}: ${messageOf(error)}`);
    }
  };
  return withContents(task, (content) => contentOf(partsOf(content).map(read)));
}
