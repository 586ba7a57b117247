import { InputError, messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import type { PlayedTurn } from "../../gateway/replay/playback.js";
import { recordingToFork } from "../../gateway/replay/recording.js";
import { whyNoReplay } from "../../runner/attempt/replay-safety.js";
import { graderDigest } from "../../runner/task/episodes.js";
import type { Task } from "../../runner/task/task.js";
import type { Context } from "../app/context.js";
import { ASSUMED_CONTEXT, type PlaybackPlan, playBack } from "../app/playback.js";
import { buildRunner, type Runner } from "../app/runner.js";
import { sandboxSettings } from "../app/scheduler.js";
import { agentChange, findEpisode, flagsOfRun, type StoredRun, taskChange, taskIn } from "../app/stored-run.js";
import { StoreReader } from "../records/store-reader.js";
import type { Config } from "../settings/commands.js";

interface Ending {
  readonly outcome: string | null;
  readonly reward: number | null;
  readonly detail: string | null;
}

export interface Replayed {
  readonly episode_id: string;
  readonly task_id: string;
  /** How many the episode has. Side calls do not count. */
  readonly replies: number;
  /** Those whose calls were the recorded ones. */
  readonly turns: readonly PlayedTurn[];
  /** Where, and how. */
  readonly divergence: string | null;
  /** Null if it was stopped, or diverged. */
  readonly ending: Ending | null;
  readonly stored: Ending;
  /** What makes it less than the same episode. */
  readonly notes: readonly string[];
}

export interface ReplayParts {
  /** Gives the settings, with these values where the user has given none. */
  configWith(fallbacks: Readonly<Record<string, unknown>>): Promise<Config<"replay">>;
  onTurn?(turn: PlayedTurn): void;
  /** What --shell reads and writes. */
  readonly shell?: PlaybackPlan["shell"];
}

type Source = Pick<PlaybackPlan, "whole" | "played" | "overflows" | "endedByItself">;

function readSource({ episode: { attempt, inSession } }: StoredRun, turn: number | undefined): Source {
  const source = inSession((store, session) => {
    const whole = recordingToFork(store, session);
    const refusals = store.warnings(session.id).filter(({ code }) => code === "context_length_exceeded");
    return {
      whole,
      played: turn === undefined ? whole : recordingToFork(store, session, turn),
      overflows: refusals.reduce((sum, { count }) => sum + count, 0),
      endedByItself: attempt.outcome === "completed" || attempt.outcome === "agent_failed",
    };
  });
  if (!source && attempt.sessionId)
    throw new Error("its replies are in a separate gateway's store; add a --store for that one");
  if (!source?.whole.turns.some(({ head }) => head.isRequired)) throw new Error("its agent got no reply");
  return source;
}

/** The episode's task, once it is known to be safe and, like the agent, unchanged. */
function checkedTask(stored: StoredRun, runner: Runner, config: Config<"replay">): { task: Task; changes: string[] } {
  const { episode, trainersTask } = stored;
  const task = config.tasks === undefined && trainersTask ? trainersTask : taskIn(runner, episode.attempt.taskId);
  const problem = runner.checkTask(task) ?? whyNoReplay(task, runner.toolbox);
  if (problem) throw new Error(problem);
  const changes = [taskChange(stored, task), agentChange(stored.settings, runner.agent)].flatMap((each) => each ?? []);
  if (changes.length > 0 && !config.allow_changes)
    throw new Error(`${changes.join(", and ")}. With --allow-changes it is tried all the same`);
  if (stored.graderDigest && stored.graderDigest !== graderDigest(task)) changes.push("its task's grader has changed");
  return { task, changes };
}

const endingOf = ({ outcome, reward, detail }: Ending): Ending => ({ outcome, reward, detail });

export async function replay(episodeId: string, parts: ReplayParts, context: Context): Promise<Replayed> {
  const refusal = (why: string): Error => new InputError(`episode ${episodeId} cannot be replayed: ${why}`);
  function orRefuse<T>(find: () => T): T {
    try {
      return find();
    } catch (error) {
      throw refusal(messageOf(error));
    }
  }

  const given = await parts.configWith({});
  const reader = context.cleanup.own(new StoreReader(...given.store));
  const stored = findEpisode(reader, episodeId);
  const source = orRefuse(() => readSource(stored, given.turn));
  reader.checkWhole();

  const { attempt } = stored.episode;
  const config = await parts.configWith(flagsOfRun(stored.settings));
  if (config.tasks === undefined && !stored.trainersTask)
    throw refusal(`a run does not store its tasks; give the --tasks that have ${JSON.stringify(attempt.taskId)}`);
  const runnerConfig = { ...config, store: stored.folder };
  const choose = (tasks: Task[]): Task[] => tasks.filter(({ id }) => id === attempt.taskId);
  const runner = await buildRunner(runnerConfig, context, { takesBadRows: true, choose });
  const { task, changes } = orRefuse(() => checkedTask(stored, runner, config));

  const replies = source.whole.turns.filter(({ head }) => head.isRequired).length;
  const turns: PlayedTurn[] = [];
  const { agent, toolbox } = runner;
  const plan: PlaybackPlan = {
    ...source,
    task,
    settings: { ...sandboxSettings(runnerConfig, runner), agent, toolbox, agentTimeoutS: config.agent_timeout },
    contextLength: config.context_length ?? ASSUMED_CONTEXT,
    shell: config.shell ? parts.shell : undefined,
    onTurn(turn) {
      turns.push(turn);
      parts.onTurn?.(turn);
    },
  };
  log.info(
    `Replaying ${config.turn ?? replies} of the ${replies} replies of episode ${attempt.episodeId} (${task.id})`,
  );
  const { divergence, score, notes } = await playBack(plan, context);
  const assumed = config.context_length ? [] : [`its run states no --context-length, so it is ${ASSUMED_CONTEXT}`];
  return {
    ...{ episode_id: attempt.episodeId, task_id: task.id, replies, turns, divergence },
    ending: score && endingOf(score),
    stored: endingOf(attempt),
    notes: [...changes, ...assumed, ...notes],
  };
}
