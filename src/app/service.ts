// Builds the rollout service from its settings.

import { digestOf } from "../../common/digest.js";
import type { Fleet } from "../../runner/fleet/fleet.js";
import type { GroupRecord } from "../../runner/ledger/groups.js";
import type { Ledger } from "../../runner/ledger/ledger.js";
import { OUTSIDE } from "../../runner/ledger/outside.js";
import type { Monitor } from "../observe/monitor.js";
import type { GroupSpec, SessionDefaults } from "../rollouts/group-spec.js";
import { type DeliveryOptions, RolloutService } from "../rollouts/service.js";
import type { Config } from "../settings/commands.js";
import { modelCheck } from "./checks/tool-fit.js";
import type { Connection } from "./connection.js";
import type { Context } from "./context.js";
import { fleetScheduler } from "./fleet.js";
import { requireForkable } from "./forks.js";
import { conditionsOf, findOrAddRun, hasIdentity, runIdentity } from "./run-identity.js";
import type { Runner, RunnerPlan } from "./runner.js";
import { buildScheduler, evalSamplingOf, sessionSettings } from "./scheduler.js";

interface DeliveryParts extends Pick<Connection, "gateways" | "info"> {
  readonly monitor: Monitor;
  readonly ledger: Ledger;
  /** The ledger has failed, so the service cannot go on. */
  onError(error: unknown): void;
}

function sessionDefaults(config: Config<"serve">): SessionDefaults {
  const { sampling, limits } = sessionSettings(config);
  const maxStaleness = config.max_staleness ?? null;
  return { n: config.n, sampling: { train: sampling, eval: evalSamplingOf(config) }, limits, maxStaleness };
}

function deliveryOptions(config: Config<"serve">, { draining }: Context, parts: DeliveryParts): DeliveryOptions {
  const { ledger, gateways, info, monitor, onError } = parts;
  const identity = { name: config.name ?? null, model: info.model, fingerprint: info.fingerprint, agent: OUTSIDE };
  return {
    ledger,
    gateways,
    store: config.store,
    outside: {
      draining,
      defaults: sessionDefaults(config),
      trainAuxiliary: config.train_auxiliary,
      openRun: (purpose, sampling) =>
        findOrAddRun(ledger, { ...identity, sampling, purpose }, { context_length: info.context_length }),
      isOwnRun: (runId) => Object.entries(identity).every(([key, value]) => ledger.run(runId)?.[key] === value),
      onAttempt(episode, result, willRetry) {
        monitor.logNewWarnings(episode, result);
        monitor.attemptEnded(episode, result, willRetry);
      },
      onError,
    },
  };
}

/** For a server with no agent of its own. */
export const buildDeliveries = (config: Config<"serve">, context: Context, parts: DeliveryParts): RolloutService =>
  context.cleanup.own(new RolloutService(deliveryOptions(config, context, parts)));

/** The attempts are played in this process, or by a fleet of runners. */
type Players = { readonly runner: Runner } | { readonly runner: RunnerPlan; readonly fleet: Fleet };

export async function buildService(
  config: Config<"serve">,
  context: Context,
  parts: DeliveryParts & Players,
): Promise<RolloutService> {
  const { cleanup, draining } = context;
  const { runner, ledger, gateways, info, monitor, onError } = parts;
  const delivery = deliveryOptions(config, context, parts);
  const { onAttempt, defaults } = delivery.outside;
  const shared = { gateways, info, ledger, draining, onAttempt };
  const scheduler =
    "fleet" in parts
      ? fleetScheduler(config, { ...shared, runner }, parts.fleet)
      : buildScheduler(config, { ...shared, runner: parts.runner });
  const checkModel = modelCheck(config, runner, info);
  const groups = ledger.groups<GroupSpec>();
  monitor.watchScheduler(scheduler, ledger);
  monitor.metrics?.watchGroups(() => groups.counts());
  await scheduler.recover();
  await gateways.countUpdates();
  const identityOf = ({ purpose, spec }: GroupRecord<GroupSpec>): object => ({
    ...runIdentity(config, info, runner),
    sampling: spec.sampling,
    purpose,
  });

  return cleanup.own(
    new RolloutService({
      ...delivery,
      scheduler,
      retries: config.retries,
      draining,
      groups,
      learner: digestOf({ ...runIdentity(config, info, runner), sampling: null }),
      defaults: {
        tasks: new Map(runner.tasks.slice(0, config.limit).map((task) => [task.id, task])),
        checkTask: (task) => runner.checkTask(task) ?? checkModel(task),
        rules: runner.rules,
        ...defaults,
      },
      info: {
        model: info.model,
        context_length: info.context_length,
        images: info.images ?? false,
        routed_experts: info.routed_experts ?? false,
        max_pending: config.max_pending,
        gateways: config.gateway,
      },
      openRun: (group) => findOrAddRun(ledger, identityOf(group), conditionsOf(config, info, runner.agentFiles)),
      isOwnRun: (runId, group) => hasIdentity(ledger, runId, identityOf(group)),
      requireForkable: (source, group) =>
        requireForkable({ ledger, gateways, runner, identity: runIdentity(config, info, runner) }, source, group),
      onError,
    }),
  );
}
