import { z } from "zod";
import { LOG_LEVELS } from "../../common/log.js";
import { numeric, setting, text } from "../../common/setting.js";

/** Inside the 30 seconds that Kubernetes gives a pod by default. */
export const DEFAULT_DRAIN_S = 25;

export const OPERATION_SETTINGS = {
  log_format: setting(z.enum(["text", "json"]).default("text"), "FORMAT", "text, or json for one object a line"),
  log_level: setting(z.enum(LOG_LEVELS).default("info"), "LEVEL", `${LOG_LEVELS.join(", ")}; debug shows each call`),
  metrics_port: setting(numeric(z.int().min(0).max(65535)).optional(), "N", "serve /metrics on a port of its own"),
  metrics_host: setting(text.default("127.0.0.1"), "HOST", "the address for --metrics-port"),
  drain_timeout: setting(
    numeric(z.number().min(0).max(86_400)).optional(),
    "SECONDS",
    `the time that SIGTERM leaves for work under way (default: ${DEFAULT_DRAIN_S}, or 0 with --until-eof)`,
  ),
};
