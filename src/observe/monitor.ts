import type { Hono } from "hono";
import { messageOf } from "../../common/errors.js";
import { adminOnly, baseApp, type Env, listen } from "../../common/http/server.js";
import { idsOfSession, log } from "../../common/log.js";
import { addSecrets, secretsOfUrl } from "../../common/secrets.js";
import type { Gateway } from "../../gateway/gateway.js";
import type { CallReport } from "../../gateway/session/services.js";
import type { Ledger } from "../../runner/ledger/ledger.js";
import type { Scheduler } from "../../runner/schedule/scheduler.js";
import type { Episode } from "../../runner/task/episodes.js";
import type { AttemptResult } from "../../runner/task/outcome.js";
import { findAdminKey } from "../app/admin-key.js";
import type { Context } from "../app/context.js";
import type { Config } from "../settings/commands.js";
import type { Metrics } from "./metrics.js";

type Ids = Record<string, string>;

/** Takes what happens in `run` and `serve` to the log and the metrics. */
export class Monitor {
  /** The one in this process, once it listens. */
  gateway: Gateway | undefined;
  private ledger: Ledger | undefined;

  private constructor(
    private readonly config: Config<"run">,
    readonly metrics: Metrics | undefined,
  ) {}

  /** Call it before anything is printed. */
  static async open(config: Config<"run">, { draining }: Context, hasMetrics: boolean): Promise<Monitor> {
    log.level = config.log_level;
    const key = config.gateway.length > 0 ? findAdminKey(config.store) : undefined;
    const urls = [...config.engine, ...config.gateway];
    addSecrets([key, ...urls.flatMap(secretsOfUrl), ...config.grader_env.map((name) => process.env[name])]);
    return new Monitor(config, hasMetrics ? new (await import("./metrics.js")).Metrics(draining) : undefined);
  }

  watchGateway(gateway: Gateway): void {
    this.gateway = gateway;
    this.metrics?.watchGateway(gateway);
  }

  watchScheduler(scheduler: Scheduler, ledger: Ledger): void {
    this.ledger = ledger;
    this.metrics?.watchStages(scheduler);
  }

  /** With the session of its latest attempt. */
  idsOf({ id, groupId, task }: Episode): Ids {
    const sessionId = this.ledger?.lastAttempt(id)?.sessionId;
    return { ...(sessionId && { session_id: sessionId }), episode_id: id, group_id: groupId, task_id: task.id };
  }

  /** Never throws, since the agent would lose a turn that is already stored. */
  readonly callEnded = (report: CallReport): void => {
    try {
      this.metrics?.callEnded(report);
      if (!log.shows("debug")) return;
      const { session, result, ms, promptTokens, sampledTokens } = report;
      log.write({
        level: "debug",
        event: "call",
        message: `Session ${session.id}: ${result} after ${ms} ms, ${promptTokens} + ${sampledTokens} tokens`,
        fields: {
          ...idsOfSession(session.id, session.settings.metadata),
          result,
          ms,
          prompt_tokens: promptTokens,
          sampled_tokens: sampledTokens,
        },
      });
    } catch (error) {
      log.alarm(`a call could not be counted: ${messageOf(error)}`);
    }
  };

  /** `shown` is the line for people. Without one, only the JSON format and the level debug show the attempt. */
  attemptEnded(episode: Episode, result: AttemptResult, willRetry: boolean, shown: string | undefined): void {
    const { outcome, reward, detail, stageMs } = result;
    this.metrics?.attemptEnded(result, willRetry);
    const usual = shown === undefined && this.config.log_format === "text" ? "debug" : "info";
    log.write({
      level: reward === null && outcome !== "cancelled" ? "warn" : usual,
      event: "attempt",
      message: shown ?? `Episode ${episode.id}: ${outcome}, reward ${reward}`,
      fields: { ...this.idsOf(episode), outcome, reward, detail, will_retry: willRetry, stage_ms: stageMs },
    });
  }

  addRoutes(app: Hono<Env>, adminKey: string): void {
    const { metrics } = this;
    if (metrics) app.get("/metrics", adminOnly(adminKey), () => metrics.response());
  }

  /** Opens --metrics-port, if it is set. */
  async listen(adminKey: string, { cleanup, draining }: Context): Promise<void> {
    const { metrics_host: host, metrics_port: port } = this.config;
    if (port === undefined) return;
    const app = baseApp(() => draining.aborted);
    this.addRoutes(app, adminKey);
    const { url } = cleanup.own(await listen(app, host, port, "--metrics-host and --metrics-port"));
    log.write({ level: "info", event: "metrics", message: `Metrics are at ${url}/metrics`, fields: { url } });
  }
}
