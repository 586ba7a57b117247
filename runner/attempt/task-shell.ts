// A shell for a person, where a task's agent would start.
import { messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { activated, type LaunchContext } from "../agents/agent.js";
import { openShell, type ShellOptions } from "../sandbox/shell.js";
import type { Task } from "../task/task.js";
import { episodeTools } from "../tools/toolbox.js";
import { AttemptSandbox, type SandboxSettings } from "./attempt-sandbox.js";
import type { AttemptSettings } from "./job.js";
import { prepareLaunch } from "./run-agent.js";
import { beginFirstStep } from "./steps.js";

export interface TaskShellSettings
  extends SandboxSettings,
    Pick<AttemptSettings, "agent" | "toolbox">,
    Pick<LaunchContext, "model" | "stepLimit"> {}

/** The agent's variables need an address. There is no model, and nothing can listen on this port. */
const NO_GATEWAY = "http://127.0.0.1:0";

async function enterAsAgent(
  whole: Task,
  sandbox: AttemptSandbox,
  { agent, toolbox, model, stepLimit }: TaskShellSettings,
): Promise<Pick<ShellOptions, "env" | "prelude">> {
  await sandbox.open({ withChanges: false });
  const task = await beginFirstStep(whole, sandbox);
  await sandbox.enter("agent");
  const given = { tools: episodeTools(task.tools, toolbox), origin: NO_GATEWAY, model, stepLimit };
  const { env } = await prepareLaunch({ task, agent, sandbox: sandbox.current, stop: sandbox.cancel }, given);
  return { env, prelude: activated(task.activate, "") };
}

/** Gives the shell's exit status. If the setup fails in a sandbox that lives on, the shell opens there, and this throws after it. */
export async function shellInTask(
  task: Task,
  settings: TaskShellSettings,
  streams: Pick<ShellOptions, "input" | "output" | "stop">,
): Promise<number> {
  const sandbox = new AttemptSandbox(task, settings, streams.stop);
  async function afterFailure(error: unknown): Promise<never> {
    streams.stop.throwIfAborted();
    const printed = sandbox.setupLog?.trim();
    if (printed) log.info(printed);
    if (sandbox.isOpen) {
      log.warn(`no agent would start here: ${messageOf(error)}\nThe shell is where the setup stopped.`);
      await openShell(sandbox.current, streams);
    }
    throw new Error(`the setup of ${task.id} failed`, { cause: error });
  }
  try {
    const asAgent = await enterAsAgent(task, sandbox, settings).catch(afterFailure);
    log.info(`A shell in the sandbox of ${task.id}, after its setup. Nothing is kept. Leave it with exit.`);
    return await openShell(sandbox.current, { ...streams, ...asAgent });
  } finally {
    await sandbox.close();
  }
}
