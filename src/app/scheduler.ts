// Builds the scheduler from its settings, for the commands, the benchmarks and the tests alike.
import type { GatewayInfo, Sampling } from "../../common/api.js";
import { InputError } from "../../common/errors.js";
import { runAttempt } from "../../runner/attempt/attempt.js";
import type { SandboxSettings } from "../../runner/attempt/attempt-sandbox.js";
import type { AttemptSettings } from "../../runner/attempt/job.js";
import { whyNoReplay } from "../../runner/attempt/replay-safety.js";
import { usesService } from "../../runner/graders/index.js";
import { Scheduler, type SchedulerOptions } from "../../runner/schedule/scheduler.js";
import { Stages } from "../../runner/schedule/stages.js";
import type { SessionSettings } from "../../runner/task/episodes.js";
import type { EpisodeConfig, RunConfig, RunnerConfig } from "../settings/commands.js";
import { toolRefusal, whyUnfit } from "./checks/tool-fit.js";
import type { Runner } from "./runner.js";

type SchedulerConfig = EpisodeConfig &
  Pick<RunConfig, "limit" | "retries" | "replay" | "setup_concurrency" | "concurrency" | "grading_concurrency">;

interface SchedulerParts extends Pick<SchedulerOptions, "gateways" | "ledger" | "draining" | "onAttempt"> {
  readonly runner: Runner;
  readonly info: Pick<GatewayInfo, "context_length" | "supports_tools" | "no_tools" | "images" | "no_images">;
  /** A benchmark can bring its own. */
  readonly stages?: Stages;
}

export const samplingOf = ({ temperature, top_p, top_k, max_tokens }: EpisodeConfig): Sampling => ({
  temperature,
  top_p,
  top_k,
  max_tokens: max_tokens ?? null,
});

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

export function buildScheduler(config: SchedulerConfig, { runner, info, stages, ...parts }: SchedulerParts): Scheduler {
  const { agent, toolbox, provider } = runner;
  const unfit = whyUnfit(config, runner, info);
  if (unfit) throw new InputError(unfit);
  const settings: AttemptSettings = {
    ...sandboxSettings(config, runner),
    agent,
    toolbox,
    model: { contextLength: info.context_length, supportsTools: info.supports_tools, seesImages: info.images },
    toolRefusal: toolRefusal(config, info),
    trainAuxiliary: config.train_auxiliary,
    agentTimeoutS: config.agent_timeout,
  };
  const limits = { setup: config.setup_concurrency, agent: config.concurrency, grading: config.grading_concurrency };
  return new Scheduler({
    ...parts,
    executor: {
      run: (job, control) => runAttempt(job, control, settings),
      reap: async () => (await provider.reap?.()) ?? 0,
      usesService,
      whyNoReplay: (task) => whyNoReplay(task, toolbox),
    },
    stages: stages ?? new Stages(limits),
    retries: config.retries,
    resumes: config.replay,
  });
}
