// Whether a sandbox has the programs that its task's graders need. One that does not would score every episode 0.
import { posix } from "node:path";
import type { Sandbox } from "../../sandbox/sandbox.js";
import { type GraderSpec, hasWholeMachine, type Task } from "../../task/task.js";
import { graderFiles, partsOf, sandboxUseOf } from "../index.js";
import { hostReference } from "../verifiers.js";
import { probeFor } from "./needed-programs.js";
import { keepsHome } from "./protection.js";

const PROBE_TIMEOUT_S = 60;

export const lacking = (program: string): string =>
  `the grader needs ${program}, which the sandbox lacks; install it on the host, in the image or in the task's setup`;

export const starved = (need: string): string =>
  `the grader needs ${need} to install its programs, and did not get that`;

/** The shell text that a single grader runs, where the task gives it. */
export const commandOf = (spec: GraderSpec): string | undefined => sandboxUseOf(spec).command;

/** It runs before the agent, who therefore has no say in it. Throws if a program is missing. */
export async function checkPrograms(task: Task, sandbox: Sandbox, stop: AbortSignal): Promise<void> {
  const { workdir, writable } = task;
  // Its agent can install what it likes, and its grader too.
  if (hasWholeMachine(task) && task.network.some((stage) => stage !== "setup")) return;
  for (const spec of partsOf(task.grader)) {
    const { command, env = {} } = sandboxUseOf(spec);
    const files = new Map(graderFiles(spec).map(([path, file]) => [posix.resolve(workdir, path), file]));
    const reach = { workdir, files, work: [workdir, ...writable], keepsHome: keepsHome(task) };
    const probe = command && probeFor(command, reach);
    // A value that comes from this machine can be a PATH.
    if (!probe || Object.entries(env).some(([name, value]) => name.endsWith("PATH") && hostReference(value))) continue;
    const [missing] = (
      await sandbox.run(probe, { stop, env, actor: "grading", timeoutS: PROBE_TIMEOUT_S })
    ).stdout.split("\n");
    if (missing) throw new Error(lacking(missing));
  }
}
