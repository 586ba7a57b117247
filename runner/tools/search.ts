import { z } from "zod";
import { describeIssues } from "../../common/errors.js";
import type { HostTool } from "./toolbox.js";

export const MAX_HITS = 5;
export const SNIPPET_CHARS = 600;
const MAX_QUERY_CHARS = 400;

export interface Hit {
  readonly title: string;
  readonly url: string;
  readonly snippet: string;
}

/** Gives the best hits first, or null for a query that the index cannot take. Throwing means that it is broken. */
export type Search = (query: string, signal: AbortSignal) => Promise<readonly Hit[] | null>;

const argumentsSchema = z.object({ query: z.string().trim().min(1).max(MAX_QUERY_CHARS) });

const oneLine = (text: string, chars: number): string => text.replace(/\s+/g, " ").trim().slice(0, chars);

const shown = ({ title, url, snippet }: Hit, at: number): string =>
  `${at + 1}. ${oneLine(title, 200)}\n${oneLine(url, 2000)}\n${oneLine(snippet, SNIPPET_CHARS)}`.trim();

export function searchTool(search: Search): HostTool {
  return {
    name: "search",
    isReadOnly: true,
    description: "Search for documents. Gives the title, the URL and an excerpt of each.",
    parameters: { type: "object", properties: { query: { type: "string" } }, required: ["query"] },
    async call(args, signal) {
      const parsed = argumentsSchema.safeParse(args);
      if (!parsed.success) return `Error: ${describeIssues(parsed.error)}`;
      const hits = await search(parsed.data.query, signal);
      if (!hits) return "Error: this query could not be searched for; try other words";
      return hits.slice(0, MAX_HITS).map(shown).join("\n\n") || "No results.";
    },
  };
}
