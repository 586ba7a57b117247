// Builds what `rollcage runner` plays its service's attempts with.
import { describeIssues } from "../../common/errors.js";
import { runAttempt } from "../../runner/attempt/attempt.js";
import { Leaseholder, type LeaseholderOptions, LeaseId } from "../../runner/fleet/leaseholder.js";
import { learn, lessonsOf } from "../../runner/graders/kinds/module.js";
import { taskSchema } from "../../runner/loaders/task-schema.js";
import type { Monitor } from "../observe/monitor.js";
import type { Config } from "../settings/commands.js";
import type { Context } from "./context.js";
import { termsOf } from "./fleet.js";
import { buildRunner } from "./runner.js";
import { attemptSettings, stagesOf } from "./scheduler.js";

interface LeaseholderParts extends Pick<LeaseholderOptions, "url" | "adminKey"> {
  readonly monitor: Monitor;
}

export async function buildLeaseholder(
  config: Config<"runner">,
  context: Context,
  { monitor, ...service }: LeaseholderParts,
): Promise<Leaseholder> {
  const { cleanup, cancel, draining } = context;
  const id = new LeaseId();
  const runner = await buildRunner(config, context, { owner: () => id.value });
  const stages = stagesOf(config);
  monitor.metrics?.watchStages(stages);

  const play: LeaseholderOptions["play"] = async (job, control, { info, tool_refusal: toolRefusal }) => {
    const { data: task, error } = taskSchema.safeParse(job.task);
    // Its machine, or the files on it, can differ from the service's.
    const problem = error ? describeIssues(error) : runner.checkTask(task);
    if (!task || problem) throw new Error(`a runner cannot run its task: ${problem}`);
    // The service has opened the session, by its own setting.
    const settings = attemptSettings(config, runner, info, { toolRefusal, trainAuxiliary: false });
    const result = await runAttempt({ ...job, task }, control, settings);
    monitor.metrics?.attemptEnded(result, true);
    return result;
  };
  const reap = async (owner: string): Promise<number> => (await runner.provider.reap?.(owner)) ?? 0;
  const terms = termsOf(config, runner, service.adminKey);
  return cleanup.own(
    new Leaseholder({
      ...service,
      id,
      terms,
      stages,
      draining,
      cancel,
      play,
      reap,
      lessons: () => lessonsOf(runner.verifiers),
      learn: (lessons) => learn(runner.verifiers, lessons),
    }),
  );
}
