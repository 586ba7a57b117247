import { once } from "../../../common/async.js";
import { groupBy } from "../../../common/group-by.js";
import { ApiError } from "../../../common/http/errors.js";
import type { StoredEpisode } from "../../records/episode.js";
import type { EpisodeIndex } from "../../records/episode-index.js";
import type { Runs } from "../../records/filter.js";
import type { Stores } from "../../records/stores.js";
import type { EpisodeSummary } from "../../records/summary.js";
import { endedSession, idOf, runOf } from "./lines.js";
import { Scope } from "./scope.js";

/** The stores' episodes at one moment. */
export class Snapshot {
  readonly scopes = once(
    () => new Map([...groupBy(this.all.summaries, runOf)].map(([id, all]) => [id, new Scope(all, this.stores)])),
  );
  readonly all: Scope;
  readonly runs: Runs;
  readonly stores: Stores;

  constructor({ summaries, runs, stores }: EpisodeIndex) {
    this.all = new Scope(summaries, stores);
    this.runs = runs;
    this.stores = stores;
  }

  scope(run: string | undefined): Scope {
    const scope = run === undefined ? this.all : this.scopes().get(run);
    if (!scope) throw new ApiError("not_found", `the store has no episode of a run ${run}`);
    return scope;
  }

  /** An episode's id from an export gives its last attempt. A session's id works too. */
  episode(id: string): { summary: EpisodeSummary; stored: StoredEpisode } {
    const found = this.all.summaries.findLast(
      (each) => idOf(each) === id || each.episodeId === id || endedSession(each) === id,
    );
    if (!found) throw new ApiError("not_found", `the store has no episode ${id}`);
    return { summary: found, stored: this.stores.read(found.source) };
  }
}
