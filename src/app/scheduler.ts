// Builds the scheduler from its settings, for the commands, the benchmarks and the tests alike.
import type { GatewayInfo, Sampling } from "../../common/api.js";
import { InputError } from "../../common/errors.js";
import type { ValuesOf } from "../../common/setting.js";
import { runAttempt } from "../../runner/attempt/attempt.js";
import type { SandboxSettings } from "../../runner/attempt/attempt-sandbox.js";
import type { AttemptSettings } from "../../runner/attempt/job.js";
import { whyNoReplay } from "../../runner/attempt/replay-safety.js";
import { usesService } from "../../runner/graders/index.js";
import { type AttemptExecutor, Scheduler, type SchedulerOptions } from "../../runner/schedule/scheduler.js";
import { type Places, Stages } from "../../runner/schedule/stages.js";
import type { SessionSettings } from "../../runner/task/episodes.js";
import type { EpisodeConfig, RunConfig, RunnerConfig } from "../settings/commands.js";
import type { EVAL_SAMPLING } from "../settings/model.js";
import { toolRefusal, whyUnfit } from "./checks/tool-fit.js";
import type { Runner, RunnerPlan } from "./runner.js";

type SchedulerConfig = EpisodeConfig &
  Pick<RunConfig, "limit" | "retries" | "replay" | "setup_concurrency" | "concurrency" | "grading_concurrency">;

export interface SchedulerParts<Some = Runner>
  extends Pick<SchedulerOptions, "gateways" | "ledger" | "draining" | "onAttempt"> {
  readonly runner: Some;
  readonly info: Pick<GatewayInfo, "context_length" | "supports_tools" | "no_tools" | "images" | "no_images">;
  /** A benchmark can bring its own. */
  readonly stages?: Places;
}

export const samplingOf = ({ temperature, top_p, top_k, max_tokens }: EpisodeConfig): Sampling => ({
  temperature,
  top_p,
  top_k,
  max_tokens: max_tokens ?? null,
});

export function evalSamplingOf(config: EpisodeConfig & ValuesOf<typeof EVAL_SAMPLING>): Sampling {
  const usual = samplingOf(config);
  return {
    temperature: config.eval_temperature ?? usual.temperature,
    top_p: config.eval_top_p ?? usual.top_p,
    top_k: config.eval_top_k ?? usual.top_k,
    max_tokens: config.eval_max_tokens ?? usual.max_tokens,
  };
}

export const sessionSettings = (config: EpisodeConfig): SessionSettings => ({
  sampling: samplingOf(config),
  limits: { turns: config.max_turns, tokens: config.token_budget ?? null },
});

export function sandboxSettings(config: RunnerConfig, { provider, verifiers, grader }: Runner): SandboxSettings {
  return {
    provider,
    verifiers,
    grader,
    image: config.image,
    setupTimeoutS: config.setup_timeout,
    maxDiffMb: config.max_diff_mb,
    freshGrading: config.fresh_grading,
  };
}

export const stagesOf = (
  config: Pick<RunConfig, "setup_concurrency" | "concurrency" | "grading_concurrency">,
): Stages =>
  new Stages({ setup: config.setup_concurrency, agent: config.concurrency, grading: config.grading_concurrency });

export function attemptSettings(
  config: RunnerConfig & Pick<EpisodeConfig, "agent_timeout">,
  runner: Runner,
  info: SchedulerParts["info"],
  rules: Pick<AttemptSettings, "toolRefusal" | "trainAuxiliary">,
): AttemptSettings {
  return {
    ...sandboxSettings(config, runner),
    ...rules,
    agent: runner.agent,
    toolbox: runner.toolbox,
    model: { contextLength: info.context_length, supportsTools: info.supports_tools, seesImages: info.images },
    agentTimeoutS: config.agent_timeout,
  };
}

/** Whoever plays its attempts. */
export function schedulerOn(
  config: SchedulerConfig,
  { runner, info, ...parts }: SchedulerParts<RunnerPlan> & { readonly stages: Places },
  player: Pick<AttemptExecutor, "run" | "reap">,
): Scheduler {
  const unfit = whyUnfit(config, runner, info);
  if (unfit) throw new InputError(unfit);
  return new Scheduler({
    ...parts,
    executor: { ...player, usesService, whyNoReplay: (task) => whyNoReplay(task, runner.toolbox) },
    retries: config.retries,
    resumes: config.replay,
  });
}

/** Its attempts are played in this process. */
export function buildScheduler(config: SchedulerConfig, parts: SchedulerParts): Scheduler {
  const { runner, info, stages = stagesOf(config) } = parts;
  const rules = { toolRefusal: toolRefusal(config, info), trainAuxiliary: config.train_auxiliary };
  const settings = attemptSettings(config, runner, info, rules);
  return schedulerOn(
    config,
    { ...parts, stages },
    {
      run: (job, control) => runAttempt(job, control, settings),
      reap: async () => (await runner.provider.reap?.()) ?? 0,
    },
  );
}
