// The fast paths. Each gives what the plain way would, falls back to it when unsure, and can be left out.
import { getHeapStatistics } from "node:v8";
import type { PromptFastPaths } from "../engines/http.js";
import type { RequestCache } from "../http/read-request.js";
import type { LoadEncoder } from "../model/tokenizer.js";
import { FastBpe } from "./bpe/fast-bpe.js";
import { EchoFilter } from "./echo-filter.js";
import { KnownPrompts } from "./known-prompts.js";
import { requestCache } from "./request-cache.js";
import { usualEvents } from "./usual-events.js";

export interface FastPaths extends PromptFastPaths {
  readonly requestCache?: (() => RequestCache) | undefined;
  readonly loadEncoder?: LoadEncoder | undefined;
  /** A huge call is first measured on another thread. */
  readonly measuresAside?: boolean | undefined;
}

const MB = 2 ** 20;

/** All replicas share the one `promptWriter`, so that its bound on memory is the process's. */
export const FAST_PATHS: FastPaths = {
  requestCache: () => requestCache(getHeapStatistics().heap_size_limit / 16),
  loadEncoder: FastBpe.load,
  measuresAside: true,
  promptWriter: new KnownPrompts(128 * MB),
  usualEvents,
  echoFilter: (prompt) => new EchoFilter(prompt),
};
