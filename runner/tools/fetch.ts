import { z } from "zod";
import { describeIssues, messageOf } from "../../common/errors.js";
import type { Document } from "./corpus.js";
import type { HostTool, ToolImage } from "./toolbox.js";
import { readPage, type Web } from "./web.js";

export const PART_CHARS = 8000;

const argumentsSchema = z.object({
  url: z.string().trim().min(1).max(4096),
  start: z.union([z.int().min(0), z.string().regex(/^\d+$/).transform(Number)], "must be a whole number").nullish(),
});

function partOf(text: string, start: number): string {
  const end = start + PART_CHARS;
  const more = end < text.length ? `\n[${text.length - end} more characters; fetch with start ${end}]` : "";
  return (text.slice(start, end) || `[nothing here; the page has ${text.length} characters]`) + more;
}

/** The policy picks the URL, and so could pick one that fails. Every failure is therefore an answer. */
export function fetchTool(corpus: readonly Document[], web: Web | undefined): HostTool {
  const documents = new Map(corpus.map(({ url, text }) => [url, text]));
  async function read(url: string, signal: AbortSignal, seesImages?: boolean): Promise<string | ToolImage> {
    const known = documents.get(url);
    if (known !== undefined) return known;
    if (!web || url.startsWith("corpus:")) throw new Error("there is no such document; use a URL that search gave");
    if (!URL.canParse(url)) throw new Error("this is not a URL");
    return readPage(web, new URL(url), signal, seesImages);
  }
  return {
    name: "fetch",
    isReadOnly: true,
    description: "Read the text at a URL.",
    parameters: {
      type: "object",
      properties: { url: { type: "string" }, start: { type: "integer", description: "The character to start at" } },
      required: ["url"],
    },
    async call(args, signal, seesImages) {
      const parsed = argumentsSchema.safeParse(args);
      if (!parsed.success) return `Error: ${describeIssues(parsed.error)}`;
      return read(parsed.data.url, signal, seesImages).then(
        (page) => (typeof page === "string" ? partOf(page, parsed.data.start ?? 0) : page),
        (error: unknown) => `Error: ${messageOf(error)}`,
      );
    },
  };
}
