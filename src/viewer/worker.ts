// The thread that reads the stores for the page.
import { workerData } from "node:worker_threads";
import { validate } from "../../common/http/body.js";
import { lowerThreadPriority } from "../../common/priority.js";
import { serveThread } from "../../common/thread.js";
import { EpisodeIndex } from "../records/episode-index.js";
import type { Answers, PageReply, PageRequest, ViewerOptions } from "./api.js";
import { differenceDetail } from "./data/difference.js";
import { episodeDetail, imageOf, transcriptDetail } from "./data/episode.js";
import { listEpisodes, listGroups } from "./data/lists.js";
import { outputDetail } from "./data/outputs.js";
import { runDetail, runLines } from "./data/runs.js";
import { TranscriptSearch } from "./data/search.js";
import { Snapshot } from "./data/snapshot.js";
import { listTasks, listValues } from "./data/tasks.js";
import { Tokenizers, tokenDetail } from "./data/tokens.js";
import { IMAGE_QUERY, QUERIES, type Query, type Topic } from "./queries.js";

/** Taking in news costs time in proportion to the store, so it is followed by this many times as long a rest. */
const REST_FACTOR = 10;

/** A store can come from anywhere, and no other type of image is sure to hold no script. */
const RASTER = /^image\/(png|jpeg|webp|gif)$/;

type Handlers = { readonly [T in Topic]: (snapshot: Snapshot, query: Query<T>) => Answers[T] | Promise<Answers[T]> };

const { stores, model, yields }: ViewerOptions = workerData;
const tokenizers = new Tokenizers(model);
let open: { index: EpisodeIndex; snapshot: Snapshot; restsUntil: number } | undefined;
let search = new TranscriptSearch();

const HANDLERS: Handlers = {
  runs: (snapshot) => ({ stores, runs: runLines(snapshot) }),
  run: runDetail,
  episodes: (snapshot, query) => listEpisodes(snapshot, query, search),
  groups: listGroups,
  tasks: listTasks,
  values: listValues,
  difference: differenceDetail,
  episode: episodeDetail,
  transcript: transcriptDetail,
  tokens: (snapshot, query) => tokenDetail(snapshot, query, tokenizers),
  outputs: outputDetail,
};

function close(): void {
  open?.index.close();
  open = undefined;
  search = new TranscriptSearch();
}

function currentSnapshot(): Snapshot {
  if (open?.index.stores.isOutdated) close();
  const startedAt = performance.now();
  if (!open) {
    const index = new EpisodeIndex(stores);
    open = { index, snapshot: new Snapshot(index), restsUntil: 0 };
  } else if (startedAt >= open.restsUntil && open.index.refresh()) {
    open.snapshot = new Snapshot(open.index);
    open.restsUntil = startedAt + REST_FACTOR * (performance.now() - startedAt);
  }
  return open.snapshot;
}

async function answer<T extends Topic>(topic: T, given: unknown): Promise<Answers[T]> {
  const query = validate<unknown>(QUERIES[topic], given) as Query<T>;
  return HANDLERS[topic](currentSnapshot(), query);
}

async function reply({ topic, query }: PageRequest): Promise<PageReply> {
  if (topic !== "image")
    return { json: new TextEncoder().encode(JSON.stringify(await answer(topic, query))), type: "application/json" };
  const { bytes, mediaType } = imageOf(currentSnapshot(), validate(IMAGE_QUERY, query));
  return { json: new Uint8Array(bytes), type: RASTER.test(mediaType) ? mediaType : "application/octet-stream" };
}

if (yields) lowerThreadPriority();

serveThread(reply, close);
