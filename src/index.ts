// The library. Whatever is not exported here can change with any release.

export type { Trajectory } from "../common/api.js";
export { InputError } from "../common/errors.js";
export type { Replayed } from "./commands/replay.js";
export type {
  EpisodeOptions,
  Gateway,
  GatewayOptions,
  ReplayOptions,
  ReportOptions,
  RunOptions,
  RunResult,
} from "./library/api.js";
export { readEpisodes, replay, report, run, startGateway } from "./library/api.js";
export type { ExportedEpisode as Episode } from "./records/episode.js";
export type { TaskLine } from "./report/breakdown.js";
export type { Change } from "./report/change.js";
export type { Difference } from "./report/difference.js";
export type { Estimate, Interval } from "./report/intervals.js";
export type { Comparison, Figures, Report } from "./report/report.js";
