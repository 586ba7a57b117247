// Builds the rollout service from its settings.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { log } from "../../common/log.js";
import { SESSIONS_FILE, SessionStore } from "../../gateway/store/store.js";
import type { GroupRecord } from "../../runner/ledger/groups.js";
import type { Ledger } from "../../runner/ledger/ledger.js";
import type { SchedulerOptions } from "../../runner/schedule/scheduler.js";
import type { Monitor } from "../observe/monitor.js";
import { EndedEpisodes } from "../rollouts/ended-episodes.js";
import type { GroupSpec } from "../rollouts/group-spec.js";
import { RolloutService } from "../rollouts/service.js";
import type { Config } from "../settings/commands.js";
import type { Context } from "./context.js";
import { type Connected, runIdentity, type Sandboxing } from "./prepare.js";
import { conditionsOf, hasIdentity, openRun } from "./run-identity.js";
import { openScheduler, sessionSettings } from "./scheduler.js";
import { openRowRules } from "./tasks.js";

export interface RolloutParts extends Connected {
  readonly sandboxing: Sandboxing;
  readonly ledger: Ledger;
  /** The ledger has failed, so the service cannot go on. */
  onError(error: unknown): void;
}

export async function openRollouts(
  config: Config<"serve">,
  parts: RolloutParts,
  { cleanup, draining, monitor }: Context & { readonly monitor: Monitor },
): Promise<RolloutService> {
  const { sandboxing, ledger, gateways, info, onError } = parts;
  const warned = new Set<string>();
  const onAttempt: SchedulerOptions["onAttempt"] = (episode, result, willRetry) => {
    const { outcome, reward, detail, warnings } = result;
    for (const warning of warnings) {
      const message = `Warning, first in episode ${episode.id}: ${warning.code} (${warning.detail})`;
      if (!warned.has(warning.code))
        log.write({ level: "warn", event: "warning", message, fields: monitor.idsOf(episode) });
      warned.add(warning.code);
    }
    const failure = `Episode ${episode.id}: ${outcome}, ${willRetry ? "trying again" : "no reward"}: ${detail}`;
    monitor.attemptEnded(episode, result, willRetry, reward === null && outcome !== "cancelled" ? failure : undefined);
  };
  const scheduler = openScheduler(config, { runner: sandboxing, gateways, info, ledger, draining, onAttempt });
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
  const hasSessions = existsSync(join(config.store, SESSIONS_FILE));
  const sessions = hasSessions ? cleanup.own(new SessionStore(config.store, "read")) : undefined;
  const ended = new EndedEpisodes(ledger, gateways, sessions);
  await gateways.countUpdates();
  const identityOf = ({ purpose, spec }: GroupRecord<GroupSpec>): object => ({
    ...runIdentity(config, info, sandboxing),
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
      ended,
      defaults: {
        tasks: new Map(sandboxing.tasks.slice(0, config.limit).map((task) => [task.id, task])),
        checkTask: sandboxing.checkTask,
        rules: await openRowRules(config),
        n: config.n,
        sampling: { train: sampling, eval: evalSampling },
        limits,
        maxStaleness: config.max_staleness ?? null,
      },
      facts: {
        model: info.model,
        context_length: info.context_length,
        max_pending: config.max_pending,
        gateways: config.gateway,
      },
      openRun: (group) => openRun(ledger, identityOf(group), conditionsOf(config, info)),
      isOwnRun: (runId, group) => hasIdentity(ledger, runId, identityOf(group)),
      onError,
    }),
  );
}
