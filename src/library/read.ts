import { readReport } from "../commands/report.js";
import type { ExportedEpisode } from "../export/episode.js";
import { buildFilter } from "../export/filter.js";
import { StoreReader } from "../records/store-reader.js";
import type { Report } from "../report/report.js";
import { FILTER, REPORT, STORES } from "../settings/stores.js";
import { configOf, type Options } from "./options.js";

const EPISODE_OPTIONS = { ...STORES, ...FILTER };
const { json: _json, ...REPORT_OPTIONS } = { ...STORES, ...REPORT };

export type EpisodeOptions = Options<typeof EPISODE_OPTIONS>;
export type ReportOptions = Options<typeof REPORT_OPTIONS>;

/** Gives what `rollcage export` writes as JSON lines, one episode at a time. Leaving the loop closes the stores. */
export async function* readEpisodes(options: EpisodeOptions = {}): AsyncGenerator<ExportedEpisode, void> {
  const config = await configOf(EPISODE_OPTIONS, options);
  const reader = new StoreReader(...config.store);
  try {
    const reasonToSkip = buildFilter(config, reader.runs());
    for (const episode of reader.episodes()) if (reasonToSkip(episode.header) === null) yield episode.exported;
  } finally {
    reader.close();
  }
}

/** Gives what `rollcage report --json` prints. */
export async function report(options: ReportOptions = {}): Promise<Report> {
  return readReport(await configOf(REPORT_OPTIONS, options));
}
