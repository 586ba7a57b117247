import type { ExportedEpisode } from "../export/episode.js";
import { buildFilter } from "../export/filter.js";
import { HealthReader } from "../records/health-reader.js";
import { StoreReader } from "../records/store-reader.js";
import { buildReport, type Report } from "../report/report.js";
import { COMMANDS } from "../settings/commands.js";
import { configOf, type Options, pick } from "./options.js";

const EPISODES = pick(COMMANDS.export, ["store", "run", "purpose", "outcome", "min_reward", "max_reward"]);
const REPORT = pick(COMMANDS.report, ["store", "run", "purpose", "before", "after"]);

export type EpisodeOptions = Options<typeof EPISODES>;
export type ReportOptions = Options<typeof REPORT>;

/** Gives what `rollcage export` writes as JSON lines, one episode at a time. Leaving the loop closes the stores. */
export async function* readEpisodes(options: EpisodeOptions = {}): AsyncGenerator<ExportedEpisode, void> {
  const config = await configOf(EPISODES, options);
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
  const config = await configOf(REPORT, options);
  const reader = new HealthReader(config.store);
  try {
    return buildReport(reader, config);
  } finally {
    reader.close();
  }
}
