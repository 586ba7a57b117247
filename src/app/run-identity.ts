// Which stored run some settings belong to. Episodes of different runs never share a group.

import { isDeepStrictEqual } from "node:util";
import type { GatewayInfo } from "../../common/api.js";
import { digestOf, withSortedKeys } from "../../common/digest.js";
import { log } from "../../common/log.js";
import { flagOf } from "../../common/setting.js";
import type { Ledger } from "../../runner/ledger/ledger.js";
import { sandboxConditions } from "../../runner/sandbox/index.js";
import type { RunConfig, RunnerConfig } from "../settings/commands.js";
import type { RunnerPlan } from "./runner.js";
import { samplingOf } from "./scheduler.js";

type Settings = Readonly<Record<string, unknown>>;

/** Stored runs are found by its digest, so a new field may count only where it is set. */
export function runIdentity(config: RunConfig, info: GatewayInfo, { agent, identity }: RunnerPlan): object {
  return {
    name: config.name ?? null,
    model: info.model,
    fingerprint: info.fingerprint,
    agent: agent.identity,
    ...(info.images && agent.imageIdentity !== undefined && { agent_images: agent.imageIdentity }),
    sampling: samplingOf(config),
    train_auxiliary: config.train_auxiliary,
    ...(config.image !== undefined && { image: config.image }),
    ...(config.fresh_grading && { fresh_grading: true }),
    ...identity,
  };
}

/** What an episode may do and how it is scored, besides the run's identity and the limits that each group has. */
export function conditionsOf(config: RunConfig, { context_length }: GatewayInfo, agentFiles?: string): Settings {
  return { context_length, ...runnersConditions(config), ...(agentFiles && { agent_files: agentFiles }) };
}

/** Those that whoever runs the sandboxes applies. */
export function runnersConditions(config: RunnerConfig & Pick<RunConfig, "agent_timeout">): Settings {
  const { agent_timeout, max_diff_mb } = config;
  return { agent_timeout, max_diff_mb, ...sandboxConditions(config) };
}

const idOf = (content: unknown): string => digestOf(content).slice(0, 12);

function variantId(firstId: string, conditions: Settings): string {
  const stated = Object.entries(conditions).filter(([, value]) => value !== null);
  return idOf([firstId, withSortedKeys(Object.fromEntries(stated))]);
}

/** A condition as a user would give it. */
export const conditionText = (key: string, value: unknown): string =>
  key === "agent_files" ? "other files in its agent's --mount" : `${flagOf(key)} ${String(value ?? "") || "unset"}`;

/**
 * The first run of an identity in a store has the identity's digest as its id. Other conditions make another run, whose
 * id covers them. A condition that a stored run does not state is taken to have been the present one.
 */
export function findOrAddRun(ledger: Ledger, identity: object, conditions: Settings): string {
  const firstId = idOf(identity);
  const ownId = variantId(firstId, conditions);
  if (ledger.run(ownId)) return ownId;

  // The ids that 0.1.0 gave do not cover the agent's files.
  const { agent_files, ...others } = conditions;
  const olderId = variantId(firstId, others);
  const older = ledger.run(olderId);
  if (older && (older.agent_files ?? agent_files) === agent_files) {
    ledger.addRun(olderId, { ...older, agent_files });
    return olderId;
  }

  const first = ledger.run(firstId) ?? {};
  const changed = Object.keys(conditions).filter(
    (key) => key in first && !isDeepStrictEqual(first[key], conditions[key]),
  );
  if (changed.length === 0) {
    if (Object.keys(conditions).some((key) => !(key in first))) ledger.addRun(firstId, { ...identity, ...conditions });
    return firstId;
  }
  ledger.addRun(ownId, { ...identity, ...conditions, variant_of: firstId });
  const earlier = changed.map((key) => conditionText(key, first[key])).join(", ");
  log.info(`Note: run ${firstId} had ${earlier}, so this is another run, with episodes of its own.`);
  return ownId;
}

/** Whatever its conditions. */
export const hasIdentity = (ledger: Ledger, runId: string, identity: object): boolean =>
  (ledger.run(runId)?.variant_of ?? runId) === idOf(identity);
