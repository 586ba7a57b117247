// The library. Whatever is not exported here can change with any release.

export type { Trajectory } from "../common/api.js";
export { InputError } from "../common/errors.js";
export type { EpisodeOptions, Gateway, GatewayOptions, ReportOptions, RunOptions, RunResult } from "./library/api.js";
export { readEpisodes, report, run, startGateway } from "./library/api.js";
export type { ExportedEpisode as Episode } from "./records/episode.js";
export type { Change } from "./report/change.js";
export type { Comparison, Figures, Report } from "./report/report.js";
