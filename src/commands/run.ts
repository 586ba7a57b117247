import { resolve } from "node:path";
import { log } from "../../common/log.js";
import type { Context } from "../app/context.js";
import { summarise } from "../cli/summary.js";
import { printTable } from "../cli/terminal.js";
import type { Config } from "../settings/commands.js";
import { runTasks } from "./run-tasks.js";

export async function run(config: Config<"run">, context: Context): Promise<number> {
  const { planned, ended } = await runTasks(config, context);
  if (context.cancel.aborted || context.draining.aborted) log.info("Interrupted. The same command resumes the run.");
  printTable([
    ...summarise(ended, planned, config.n),
    ["Data", `${resolve(config.store)} (read it with view, report, export and audit)`],
  ]);
  return ended.filter(({ reward }) => reward !== null).length === planned ? 0 : 1;
}
