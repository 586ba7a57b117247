import { EpisodeIndex } from "../records/episode-index.js";
import { buildReport, type Report } from "../report/report.js";
import type { Config } from "../settings/commands.js";

export function readReport(config: Omit<Config<"report">, "json">): Report {
  const reader = new EpisodeIndex(config.store);
  try {
    return buildReport(reader, config, reader.stores.logprobChecks(), reader.stores.droppedGroups());
  } finally {
    reader.close();
  }
}
