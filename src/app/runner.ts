// Builds what runs and grades tasks: tools, verifiers, sandboxes and the agent. Cheap checks come before downloads.
import { once } from "../../common/async.js";
import { randomId } from "../../common/digest.js";
import { InputError } from "../../common/errors.js";
import { log } from "../../common/log.js";
import type { AttemptSettings } from "../../runner/attempt/job.js";
import { checkSteps } from "../../runner/attempt/steps.js";
import { checkWholeMachine } from "../../runner/graders/guards/whole-machine.js";
import { checkGrader, graderFiles, gradeTask, needsDiff, seemsAboutGit } from "../../runner/graders/index.js";
import type { RefusedRow, RowRules } from "../../runner/loaders/load.js";
import { sandboxesFor } from "../../runner/sandbox/index.js";
import type { SandboxContext, Sandboxes } from "../../runner/sandbox/kind.js";
import { onImage } from "../../runner/task/episodes.js";
import type { Task, TaskCheck } from "../../runner/task/task.js";
import type { RunnerConfig } from "../settings/commands.js";
import { buildAgent, checkPrompt, describeAgent, presetOf } from "./agent.js";
import type { Context } from "./context.js";
import { mountedAgentDigest } from "./mounted-agent.js";
import { createStore, ownerOf } from "./store.js";
import { readTasks } from "./tasks.js";
import { buildTools } from "./tools.js";
import { buildVerifiers, questionGraderOf } from "./verifiers.js";

export interface Runner extends Pick<AttemptSettings, "agent" | "provider" | "grader" | "toolbox" | "verifiers"> {
  /** What the tools and the verifiers add to the run's identity. */
  readonly identity: object;
  /** A digest of the mounts that --agent-command names. */
  readonly agentFiles?: string | undefined;
  readonly tasks: Task[];
  /** Empty, unless it was built with `takesBadRows`. */
  readonly refused: readonly RefusedRow[];
  /** These two read the tasks that a trainer submits later. */
  readonly rules: RowRules;
  readonly checkTask: TaskCheck;
}

/** What is known of a runner without its sandboxes. */
export type RunnerPlan = Omit<Runner, "provider">;

function noteRemovedHistory(tasks: readonly Task[], image: string | undefined): void {
  const aboutGit = tasks.filter((task) => seemsAboutGit(onImage(task, image)));
  if (aboutGit.length > 0)
    log.info(
      `Note: ${aboutGit.length} of the tasks, first ${aboutGit[0]?.id}, speak of git, and their later history is removed. check --tasks finds those that need git_history: keep.`,
    );
}

interface RunnerOptions {
  /** The store is made once the input has been checked, and marks the sandboxes as its own. */
  readonly ownsStore?: boolean;
  /** Marks the sandboxes, in place of a store. */
  readonly owner?: () => string;
  readonly takesBadRows?: boolean;
  /** The tasks whose images are fetched. They are the first `limit` otherwise. */
  readonly choose?: (tasks: Task[]) => Task[];
  /** A test can bring its own. */
  readonly provider?: Runner["provider"];
}

type TaskConfig = RunnerConfig & { readonly limit?: number | undefined };

async function checkInput(
  config: TaskConfig,
  context: Context,
  where: Pick<SandboxContext, "owner" | "isElsewhere">,
  takesBadRows = false,
): Promise<{ checked: Omit<RunnerPlan, "agent">; sandboxes: Sandboxes }> {
  if (config.fresh_grading && config.max_diff_mb === 0)
    throw new InputError("--fresh-grading needs a --max-diff-mb above 0");
  const preset = await presetOf(config);
  const tools = await buildTools(config, preset, context);
  const verifiers = await buildVerifiers(config, context);
  const privatePaths = [config.tasks ?? [], config.store, tools.privatePaths, verifiers.privatePaths].flat();
  const sandboxes = await sandboxesFor(config, { ...where, privatePaths, cancel: context.cancel });
  const checkRound: TaskCheck = (task) =>
    checkGrader(task, verifiers.value) ??
    (config.max_diff_mb === 0 && needsDiff(task.grader)
      ? "grader: it reads the diff, so --max-diff-mb cannot be 0"
      : null) ??
    checkWholeMachine(task, config.fresh_grading) ??
    checkPrompt(task, preset) ??
    tools.checkTask(task) ??
    sandboxes.checkTask(task, graderFiles(task.grader));
  const checkTask: TaskCheck = (task) => checkSteps(task, config.fresh_grading, checkRound);
  const { tasks, refused, rules } = await readTasks(
    { ...config, question_grader: config.question_grader ?? questionGraderOf(verifiers.value) },
    checkTask,
    takesBadRows,
  );
  noteRemovedHistory(tasks, config.image);
  const identity = { ...tools.identity, ...verifiers.identity };
  const grading = { grader: gradeTask, verifiers: verifiers.value };
  const agentFiles = await mountedAgentDigest(config, privatePaths);
  const checked = { tasks, refused, rules, checkTask, toolbox: tools.value, ...grading, identity, agentFiles };
  return { checked, sandboxes };
}

/** For a service whose runners are elsewhere. It makes the store, and starts and installs nothing. */
export async function planRunner(config: TaskConfig, context: Context): Promise<RunnerPlan> {
  const { checked } = await checkInput(config, context, { owner: randomId, isElsewhere: true });
  const agent = await describeAgent(config, context.cancel);
  await createStore(config.store);
  return { ...checked, agent };
}

export async function buildRunner(
  config: TaskConfig,
  context: Context,
  { ownsStore = false, choose = (all) => all.slice(0, config.limit), ...given }: RunnerOptions = {},
): Promise<Runner> {
  const { cleanup, cancel } = context;
  const owner = given.owner ?? once(() => (ownsStore ? ownerOf(config.store) : randomId()));
  const { checked, sandboxes } = await checkInput(config, context, { owner }, given.takesBadRows);
  const { agent, needs } = await buildAgent(config, cancel);
  if (ownsStore) await createStore(config.store);

  let { provider } = given;
  if (!provider) {
    provider = cleanup.own(await sandboxes.open(choose(checked.tasks), needs));
    for (const note of provider.notes) log.info(`Note: ${note}.`);
  }
  return { ...checked, agent, provider };
}
