// Builds the tools `search` and `fetch` from their settings.

import { digestOf } from "../../common/digest.js";
import { blame } from "../../common/errors.js";
import { displayUrl, httpUrlSchema } from "../../common/http/url.js";
import { readKey } from "../../common/secrets.js";
import { AllowList } from "../../runner/tools/allow-list.js";
import { type Document, readCorpus } from "../../runner/tools/corpus.js";
import { corpusSearch } from "../../runner/tools/corpus-search.js";
import { fetchTool } from "../../runner/tools/fetch.js";
import { searchTool } from "../../runner/tools/search.js";
import { connectSearxng } from "../../runner/tools/searxng.js";
import type { HostTool } from "../../runner/tools/toolbox.js";
import type { Config } from "../settings/commands.js";
import type { RunnerPart } from "./context.js";

interface Search extends RunnerPart<HostTool> {
  readonly corpus: readonly Document[];
}

async function buildSearch(source: string, cancel: AbortSignal): Promise<Search> {
  if (!/^\w+:\/\//.test(source)) {
    const corpus = await readCorpus(source);
    const identity = { search: digestOf(corpus) };
    return { value: searchTool(corpusSearch(corpus)), corpus, identity, privatePaths: [source] };
  }
  if (!httpUrlSchema.safeParse(source).success) throw new Error("must be an http:// or https:// URL, or a path");
  const search = await connectSearxng({ url: source, key: readKey("ROLLCAGE_SEARCH_KEY") }, cancel);
  return { value: searchTool(search), corpus: [], identity: { search: displayUrl(source) }, privatePaths: [] };
}

const allowListOf = async (hosts: readonly string[]): Promise<AllowList> => new AllowList(hosts);

export async function buildResearchTools(
  { search: source, fetch_allow: hosts }: Pick<Config<"check">, "search" | "fetch_allow">,
  cancel: AbortSignal,
): Promise<RunnerPart<HostTool[]>> {
  const allowed = hosts.length > 0 && (await allowListOf(hosts).catch(blame("--fetch-allow")));
  const search = source === undefined ? undefined : await buildSearch(source, cancel).catch(blame("--search"));
  const corpus = search?.corpus ?? [];
  const fetch = (allowed || corpus.length > 0) && fetchTool(corpus, allowed ? { allowed } : undefined);
  return {
    value: [search?.value, fetch].flatMap((tool) => tool || []),
    identity: { ...search?.identity, ...(allowed && { fetch_allow: hosts.toSorted() }) },
    privatePaths: search?.privatePaths ?? [],
  };
}
