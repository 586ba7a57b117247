import { isDeepStrictEqual } from "node:util";
import type { Conversation } from "../../common/api.js";
import { InputError, messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { mainConversation } from "../../gateway/store/transcripts.js";
import { gradeStored, type Work } from "../../runner/attempt/grading.js";
import { proveEnvironment } from "../../runner/attempt/proof.js";
import { followsEpisode, readsFiles, runsCommands } from "../../runner/graders/index.js";
import { Ledger } from "../../runner/ledger/ledger.js";
import { SANDBOX_SETTINGS, sandboxConditions } from "../../runner/sandbox/index.js";
import { inPool } from "../../runner/schedule/pool.js";
import { graderDigest, startingPointDigest } from "../../runner/task/episodes.js";
import { hasWholeMachine, type Task } from "../../runner/task/task.js";
import type { Context } from "../app/context.js";
import { conditionText } from "../app/run-identity.js";
import { buildRunner } from "../app/runner.js";
import { sandboxSettings } from "../app/scheduler.js";
import { runsCalled } from "../records/filter.js";
import { type RunnerEpisode, StoreReader } from "../records/store-reader.js";
import { storeFolders } from "../records/stores.js";
import type { Config } from "../settings/commands.js";
import { resolveConfig } from "../settings/resolve.js";

type Grade = "changed" | "unchanged" | "failed";

/** An entry for each episode. */
export interface Regraded {
  readonly graded: readonly Grade[];
  /** Why it could not be graded again. */
  readonly leftAlone: readonly string[];
}

/** The sandbox's conditions that the user has left at their defaults. To give another value is a choice. */
async function unsetConditions(config: Config<"regrade">): Promise<[string, unknown][]> {
  const usual = sandboxConditions(await resolveConfig(SANDBOX_SETTINGS, undefined, {}));
  return Object.entries(sandboxConditions(config)).filter(([key, value]) => isDeepStrictEqual(value, usual[key]));
}

/** Gives what the agent left, or else why the episode cannot be graded again. */
function workOf(
  episode: RunnerEpisode,
  task: Task | undefined,
  image: string | undefined,
  unset: readonly [string, unknown][],
): Work | string {
  const { attempt, run, work, inSession } = episode;
  if (!task) return "not in --tasks";
  // The gateway's faults, and a lost sandbox, leave rows or files that cannot be trusted.
  if (attempt.reward === null && attempt.outcome !== "grader_failed") return "with no reward";
  if (hasWholeMachine(task) && readsFiles(task.grader))
    return "whose task has `user`, so that no diff holds all of the work";
  const stored = work();
  if (!stored || (!stored.changes && readsFiles(task.grader))) return "with no diff";
  if (stored.taskDigest !== startingPointDigest(task)) return "whose prompt, files or setup have changed";
  if (followsEpisode(task.grader)) return "whose grader follows a live episode";
  const earlier = run?.settings.image;
  if (!task.image && readsFiles(task.grader) && earlier !== image)
    return `whose run had ${earlier === undefined ? "no --image" : `--image ${earlier}`}`;
  // Without the run's mounts or memory, a right fix would fail its tests.
  const had = run?.settings ?? {};
  const lacking = unset.filter(([key, usual]) => key in had && !isDeepStrictEqual(had[key], usual));
  if (runsCommands(task.grader) && lacking.length > 0)
    return `whose run had ${lacking.map(([key]) => conditionText(key, had[key])).join(" ")}`;
  async function conversation(): Promise<Conversation> {
    const found = inSession(mainConversation);
    if (!found) throw new Error("its replies are in a separate gateway's store; add a --store for that one");
    return found;
  }
  return { task, outcome: stored.outcome, changes: stored.changes, state: undefined, conversation };
}

/** The first that has a ledger. The others only lend their sessions. */
function runnersStore(paths: readonly string[]): string {
  const [runners, another] = storeFolders(paths).filter(({ hasLedger }) => hasLedger);
  if (!runners) throw new InputError(`--store: no runner has used ${paths.join(" or ")}`);
  if (another) log.info(`Note: only the episodes of ${runners.path} are graded, and not those of ${another.path}.`);
  return runners.path;
}

export async function regrade(config: Config<"regrade">, context: Context): Promise<Regraded> {
  const { cleanup, cancel } = context;
  const { write } = config;
  if (config.tasks === undefined) throw new InputError("--tasks is needed");
  const store = runnersStore(config.store);
  const reader = cleanup.own(new StoreReader(...config.store));
  const ledger = write ? cleanup.own(new Ledger(store, "write")) : undefined;
  const runs = config.run.flatMap((given) => runsCalled(given, reader.runs(store)));
  const episodes = reader.episodesIn(store).filter(({ attempt }) => runs.length === 0 || runs.includes(attempt.runId));
  const settings = { ...config, store, limit: 1 };
  const runner = await buildRunner(settings, context, { ownsStore: write });
  const tasks = new Map(runner.tasks.map((task) => [task.id, task]));
  const unset = await unsetConditions(config);

  async function gradeAgain({ attempt }: RunnerEpisode, work: Work, stop: AbortSignal): Promise<Grade> {
    const name = `${attempt.episodeId} (${attempt.taskId})`;
    const sandboxes = sandboxSettings(settings, runner);
    const graded = await proveEnvironment(work.task, sandboxes, stop)
      .then(() => gradeStored(work, sandboxes, stop))
      .catch(messageOf);
    // A grader that was interrupted can seem to have timed out.
    stop.throwIfAborted();
    if (typeof graded === "string") {
      log.info(`${name} keeps its reward, since it could not be graded: ${graded}`);
      return "failed";
    }
    ledger?.replaceGrade(attempt, graded, graderDigest(work.task));
    if (graded.reward === attempt.reward) return "unchanged";
    log.info(`${name}: ${attempt.reward} becomes ${graded.reward}: ${graded.detail}`);
    return "changed";
  }

  const graded: Grade[] = [];
  const leftAlone: string[] = [];
  await inPool(episodes, config.grading_concurrency, cancel, async (episode, stop) => {
    const work = workOf(episode, tasks.get(episode.attempt.taskId), config.image, unset);
    if (typeof work === "string") leftAlone.push(work);
    else graded.push(await gradeAgain(episode, work, stop));
    const done = graded.length + leftAlone.length;
    log.bar?.(done, episodes.length, `${done} of ${episodes.length} episodes`);
  });
  cancel.throwIfAborted();
  return { graded, leftAlone };
}
