import { statSync } from "node:fs";
import { validate } from "../../../common/http/body.js";
import { watchUnlocked } from "../../../common/read-only.js";
import { databasesIn } from "../../records/folders.js";
import { HealthReader } from "../../records/health-reader.js";
import { type Answers, QUERIES, type Query, type Topic } from "../api.js";
import { episodeDetail, transcriptDetail } from "./episode.js";
import { listEpisodes, listGroups } from "./lists.js";
import { outputDetail } from "./outputs.js";
import { runDetail, runLines } from "./runs.js";
import { Snapshot } from "./snapshot.js";
import { Tokenizers } from "./tokenizers.js";
import { tokenDetail } from "./tokens.js";
import { TranscriptSearch } from "./transcript-search.js";

/** Taking in news costs time in proportion to the store, so it is followed by this many times as long a rest. */
const REST_FACTOR = 10;

export interface Sources {
  readonly stores: readonly string[];
  /** A tokenizer's folder, in place of the models that the stores name. */
  readonly model?: string | undefined;
}

type Handlers = { readonly [T in Topic]: (snapshot: Snapshot, query: Query<T>) => Answers[T] | Promise<Answers[T]> };

const inodesIn = (stores: readonly string[]): string =>
  databasesIn(stores)
    .map((path) => statSync(path, { throwIfNoEntry: false })?.ino)
    .join();

/** Answers the page's questions from the stores. */
export class Answerer {
  /** Someone has deleted a store and started again, or has begun to write to one that is read with no lock. */
  readonly isOutdated: () => boolean;
  private readonly reader: HealthReader;
  private readonly search = new TranscriptSearch();
  private readonly handlers: Handlers;
  private snapshot: Snapshot;
  private restsUntil = 0;

  constructor({ stores, model }: Sources) {
    const tokenizers = new Tokenizers(model);
    const [inodes, written] = [inodesIn(stores), watchUnlocked(databasesIn(stores))];
    this.isOutdated = () => inodesIn(stores) !== inodes || written() !== undefined;
    this.reader = new HealthReader(stores);
    this.snapshot = new Snapshot(this.reader.facts, this.reader.runs);
    this.handlers = {
      runs: (snapshot) => ({ stores, runs: runLines(snapshot) }),
      run: runDetail,
      episodes: (snapshot, query) => listEpisodes(snapshot, query, this.search),
      groups: listGroups,
      episode: episodeDetail,
      transcript: transcriptDetail,
      tokens: (snapshot, { id, row }) => tokenDetail(snapshot.episode(id), row, tokenizers),
      outputs: (snapshot, { id }) => outputDetail(snapshot.episode(id)),
    };
  }

  async answer<T extends Topic>(topic: T, given: unknown): Promise<Answers[T]> {
    const query = validate<unknown>(QUERIES[topic], given) as Query<T>;
    this.refresh();
    return this.handlers[topic](this.snapshot, query);
  }

  close(): void {
    this.reader.close();
    this.search.close();
  }

  private refresh(): void {
    const startedAt = performance.now();
    if (startedAt < this.restsUntil || !this.reader.refresh()) return;
    this.snapshot = new Snapshot(this.reader.facts, this.reader.runs);
    this.restsUntil = startedAt + REST_FACTOR * (performance.now() - startedAt);
  }
}
