// Builds the service's side of --remote-runners, and says what a runner must have in common with it.
import { createHmac } from "node:crypto";
import type { Hono, MiddlewareHandler } from "hono";
import { readPackage } from "../../common/files.js";
import { readBytes, readJsonBody, textOf, validate } from "../../common/http/body.js";
import { JSON_TYPE } from "../../common/http/encodings.js";
import { ApiError } from "../../common/http/errors.js";
import type { Env } from "../../common/http/server.js";
import { tryParseJson } from "../../common/json.js";
import { Fleet } from "../../runner/fleet/fleet.js";
import { leasedAttempts } from "../../runner/fleet/leased-attempts.js";
import {
  endingSchema,
  type Joining,
  joiningSchema,
  MAX_ENDING_BYTES,
  renewalSchema,
  reportSchema,
} from "../../runner/fleet/protocol.js";
import type { Scheduler } from "../../runner/schedule/scheduler.js";
import type { Monitor } from "../observe/monitor.js";
import type { Config, EpisodeConfig, RunnerConfig } from "../settings/commands.js";
import { toolRefusal } from "./checks/tool-fit.js";
import type { Connection } from "./connection.js";
import { runnersConditions } from "./run-identity.js";
import type { RunnerPlan } from "./runner.js";
import { type SchedulerParts, schedulerOn } from "./scheduler.js";

/** All of a run's identity and conditions that a runner has a say in. The service opens the sessions, and has the rest. */
export function termsOf(
  config: RunnerConfig & Pick<EpisodeConfig, "agent_timeout">,
  { agent, identity, verifiers }: RunnerPlan,
  adminKey: string,
): Joining["terms"] {
  const { image, fresh_grading, setup_timeout } = config;
  // The values can be keys.
  const sealed = (value: string): string => createHmac("sha256", adminKey).update(value).digest("hex").slice(0, 12);
  const variables = [...verifiers.env].map(([name, value]) => [`the digest of ${name}`, sealed(value)]);
  return {
    release: readPackage().version,
    agent: agent.identity,
    agent_images: agent.imageIdentity,
    image,
    fresh_grading,
    setup_timeout,
    ...Object.fromEntries(variables),
    ...identity,
    ...runnersConditions(config),
  };
}

export function buildFleet(
  config: Config<"serve">,
  runner: RunnerPlan,
  { info, adminKey }: Pick<Connection, "info" | "adminKey">,
  monitor: Monitor,
): Fleet {
  const { store, runner_lease, gateway } = config;
  const welcome = {
    lease_s: runner_lease,
    gateways: [...new Set(gateway)],
    info,
    tool_refusal: toolRefusal(config, info),
  };
  const fleet = new Fleet({ store, terms: termsOf(config, runner, adminKey), welcome });
  monitor.metrics?.watchFleet(() => fleet.status());
  return fleet;
}

export function fleetScheduler(config: Config<"serve">, parts: SchedulerParts<RunnerPlan>, fleet: Fleet): Scheduler {
  const run = leasedAttempts({ agent: parts.runner.agent, trainAuxiliary: config.train_auxiliary });
  // The runners do the reaping, as they join.
  return schedulerOn(config, { ...parts, stages: fleet.seats }, { run, reap: async () => 0 });
}

export const noFleet = (): ApiError =>
  new ApiError("conflict", "this server takes no runners: start it with --remote-runners");

/** `fleet` throws while there is none. */
export function addFleetRoutes(app: Hono<Env>, admin: MiddlewareHandler<Env>, fleet: () => Fleet): void {
  app.post("/runners/join", admin, async (c) =>
    c.json(fleet().join(validate(joiningSchema, await readJsonBody(c.env.incoming)))),
  );

  app.post("/runners/renew", admin, async (c) => {
    const orders = await fleet().renew(validate(renewalSchema, await readJsonBody(c.env.incoming)), c.req.raw.signal);
    return c.body(orders, 200, { "content-type": JSON_TYPE });
  });

  app.post("/runners/report", admin, async (c) => {
    fleet().report(validate(reportSchema, await readJsonBody(c.env.incoming)));
    return c.json({ status: "ok" });
  });

  app.post("/runners/end", admin, async (c) => {
    // An agent's changes can be larger than other bodies, and have more values. The runner has bounded each part.
    const body = tryParseJson(textOf(await readBytes(c.env.incoming, MAX_ENDING_BYTES)));
    fleet().end(validate(endingSchema, body));
    return c.json({ status: "ok" });
  });
}
