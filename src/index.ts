// The library. Whatever is not exported here can change with any release.

export type { Trajectory } from "../common/api.js";
export { InputError } from "../common/errors.js";
export type { ExportedEpisode as Episode } from "./export/episode.js";
export { type Gateway, type GatewayOptions, startGateway } from "./library/gateway.js";
export { type EpisodeOptions, type ReportOptions, readEpisodes, report } from "./library/read.js";
export { type RunOptions, type RunResult, run } from "./library/run.js";
export type { Change } from "./report/change.js";
export type { Comparison, Figures, Report } from "./report/report.js";
