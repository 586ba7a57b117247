// Builds the rollout service from its settings.

import { digestOf } from "../../common/digest.js";
import type { GroupRecord } from "../../runner/ledger/groups.js";
import type { Ledger } from "../../runner/ledger/ledger.js";
import type { SchedulerOptions } from "../../runner/schedule/scheduler.js";
import type { Monitor } from "../observe/monitor.js";
import type { GroupSpec } from "../rollouts/group-spec.js";
import { RolloutService } from "../rollouts/service.js";
import type { Config } from "../settings/commands.js";
import { modelCheck } from "./checks/tool-fit.js";
import type { Connection } from "./connection.js";
import type { Context } from "./context.js";
import { requireForkable } from "./forks.js";
import { conditionsOf, findOrAddRun, hasIdentity, runIdentity } from "./run-identity.js";
import type { Runner } from "./runner.js";
import { buildScheduler, sessionSettings } from "./scheduler.js";

interface ServiceParts extends Pick<Connection, "gateways" | "info"> {
  readonly monitor: Monitor;
  readonly runner: Runner;
  readonly ledger: Ledger;
  /** The ledger has failed, so the service cannot go on. */
  onError(error: unknown): void;
}

export async function buildService(
  config: Config<"serve">,
  { cleanup, draining }: Context,
  { runner, ledger, gateways, info, monitor, onError }: ServiceParts,
): Promise<RolloutService> {
  const onAttempt: SchedulerOptions["onAttempt"] = (episode, result, willRetry) => {
    monitor.logNewWarnings(episode, result);
    monitor.attemptEnded(episode, result, willRetry);
  };
  const scheduler = buildScheduler(config, { runner, gateways, info, ledger, draining, onAttempt });
  const checkModel = modelCheck(config, runner, info);
  const groups = ledger.groups<GroupSpec>();
  monitor.watchScheduler(scheduler, ledger);
  monitor.metrics?.watchGroups(() => groups.counts());
  await scheduler.recover();
  const { sampling, limits } = sessionSettings(config);
  const evalSampling = {
    temperature: config.eval_temperature ?? sampling.temperature,
    top_p: config.eval_top_p ?? sampling.top_p,
    top_k: config.eval_top_k ?? sampling.top_k,
    max_tokens: config.eval_max_tokens ?? sampling.max_tokens,
  };
  await gateways.countUpdates();
  const identityOf = ({ purpose, spec }: GroupRecord<GroupSpec>): object => ({
    ...runIdentity(config, info, runner),
    sampling: spec.sampling,
    purpose,
  });

  return cleanup.own(
    new RolloutService({
      scheduler,
      ledger,
      gateways,
      retries: config.retries,
      draining,
      groups,
      store: config.store,
      learner: digestOf({ ...runIdentity(config, info, runner), sampling: null }),
      defaults: {
        tasks: new Map(runner.tasks.slice(0, config.limit).map((task) => [task.id, task])),
        checkTask: (task) => runner.checkTask(task) ?? checkModel(task),
        rules: runner.rules,
        n: config.n,
        sampling: { train: sampling, eval: evalSampling },
        limits,
        maxStaleness: config.max_staleness ?? null,
      },
      info: {
        model: info.model,
        context_length: info.context_length,
        images: info.images ?? false,
        routed_experts: info.routed_experts ?? false,
        max_pending: config.max_pending,
        gateways: config.gateway,
      },
      openRun: (group) => findOrAddRun(ledger, identityOf(group), conditionsOf(config, info)),
      isOwnRun: (runId, group) => hasIdentity(ledger, runId, identityOf(group)),
      requireForkable: (source, group) =>
        requireForkable({ ledger, gateways, runner, identity: runIdentity(config, info, runner) }, source, group),
      onError,
    }),
  );
}
