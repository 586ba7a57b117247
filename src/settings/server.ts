// The settings of a process that others reach or watch: its ports, its log and its end.
import { z } from "zod";
import { httpUrlSchema } from "../../common/http/url.js";
import { LOG_LEVELS } from "../../common/log.js";
import { count, numeric, setting, text, toggle, topic } from "../../common/setting.js";
import { MODEL } from "./model.js";

/** Inside the 30 seconds that Kubernetes gives a pod by default. */
export const DEFAULT_DRAIN_S = 25;

const port = numeric(z.int().min(0).max(65535));

export const SERVE = topic("The server", {
  host: setting(text.default("127.0.0.1"), "HOST", "the address to listen on"),
  port: setting(port.default(8400), "N", "the port to listen on", { essential: true }),
  gateway_only: toggle("serve only the gateway and run no episodes, even if the recipe has tasks or an agent"),
  remote_runners: toggle("run no sandboxes here, and lease attempts to the processes that `rollcage runner` starts"),
  runner_lease: setting(
    numeric(z.number().min(1).max(3600)).default(30),
    "SECONDS",
    "how long a remote runner can be silent before its attempts go to others",
  ),
  until_eof: toggle("stop when standard input ends, as when a parent process dies"),
  max_pending: setting(
    count.default(1024),
    "N",
    "the most groups that can be submitted and not yet received; further ones must wait",
  ),
  max_staleness: setting(
    numeric(z.int().min(0)).optional(),
    "N",
    "the most weight updates between an episode's oldest token and its delivery (default: no limit)",
  ),
});

export const SERVICE = topic("The service", {
  service: setting(httpUrlSchema.optional(), "URL", "the `serve --remote-runners` to take attempts from", {
    essential: true,
  }),
});

export const VIEW = {
  host: SERVE.host,
  port: { ...SERVE.port, schema: port.default(8410) },
  model: {
    ...MODEL.model,
    help: "the model whose tokenizer decodes tokens (default: each session's, if it is on this machine)",
  },
};

export const OPERATIONS = topic("Logs, metrics and shutdown", {
  log_format: setting(
    z.enum(["text", "json"]).default("text"),
    "FORMAT",
    "the log's format: text, or json for one object a line",
  ),
  log_level: setting(
    z.enum(LOG_LEVELS).default("info"),
    "LEVEL",
    `the least level that is logged: ${LOG_LEVELS.join(", ")}; debug shows each model call`,
  ),
  metrics_port: setting(port.optional(), "N", "serve Prometheus' /metrics on a port of its own"),
  metrics_host: setting(text.default("127.0.0.1"), "HOST", "the address for --metrics-port"),
  drain_timeout: setting(
    numeric(z.number().min(0).max(86_400)).optional(),
    "SECONDS",
    `the time that SIGTERM leaves for work under way (default: ${DEFAULT_DRAIN_S}, or 0 with --until-eof)`,
  ),
});
