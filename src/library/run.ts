import { plainContext } from "../app/context.js";
import type { EpisodeHeader } from "../export/episode.js";
import { COMMANDS } from "../settings/commands.js";
import { configOf, type Options } from "./options.js";

/** The JSON format takes over the process's output, and a drain answers SIGTERM. Neither is a library's to do. */
const { log_format: _format, drain_timeout: _drain, ...SETTINGS } = COMMANDS.run;

export type RunOptions = Options<typeof SETTINGS> & {
  /** Stops the run, which then rejects with the signal's reason. The same options resume it. */
  readonly signal?: AbortSignal | undefined;
};

export interface RunResult {
  readonly run_id: string;
  /** Each episode's last attempt. `readEpisodes` gives their rows. */
  readonly episodes: readonly Pick<EpisodeHeader, "episode_id" | "group_id" | "task_id" | "outcome" | "reward">[];
}

/** Does what `rollcage run` does. When it settles, no sandbox is left and the store is closed. */
export async function run({ signal, ...options }: RunOptions): Promise<RunResult> {
  const config = await configOf(SETTINGS, options);
  const command = await import("../commands/run.js");
  const context = plainContext(signal);
  try {
    context.cancel.throwIfAborted();
    const { runId, ended } = await command.run({ ...config, log_format: "text", drain_timeout: undefined }, context);
    context.cancel.throwIfAborted();
    return {
      run_id: runId,
      episodes: ended.map(({ episodeId, groupId, taskId, outcome, reward }) => ({
        episode_id: episodeId,
        group_id: groupId,
        task_id: taskId,
        outcome,
        reward,
      })),
    };
  } catch (error) {
    throw context.cancel.aborted ? context.cancel.reason : error;
  } finally {
    await context.cleanup.close();
  }
}
