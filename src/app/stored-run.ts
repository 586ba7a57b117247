// What it takes to run a stored episode again: its run's settings as far as the store has them, and its task.
import { isDeepStrictEqual } from "node:util";
import { InputError } from "../../common/errors.js";
import { isRecord } from "../../common/json.js";
import type { Agent } from "../../runner/agents/agent.js";
import { bundledPresets } from "../../runner/agents/load-preset.js";
import { taskSchema } from "../../runner/loaders/task-schema.js";
import { SANDBOX_SETTINGS } from "../../runner/sandbox/index.js";
import { USUAL_SIZE } from "../../runner/sandbox/kind.js";
import { requireOwnAgent } from "../../runner/schedule/forks.js";
import { groupIdOf, startingPointDigest } from "../../runner/task/episodes.js";
import type { Task } from "../../runner/task/task.js";
import { findAttempts, wholeId } from "../records/find.js";
import type { RunnerEpisode, StoreReader } from "../records/store-reader.js";
import type { GroupSpec } from "../rollouts/group-spec.js";
import type { Runner } from "./runner.js";

type Settings = Readonly<Record<string, unknown>>;

export interface StoredRun {
  /** Its last attempt. */
  readonly episode: RunnerEpisode;
  /** The store that has its ledger. */
  readonly folder: string;
  readonly settings: Settings;
  /** Only a trainer's group is stored with its task. */
  readonly trainersTask: Task | undefined;
  readonly graderDigest: string | null;
}

/** Of the others, such as modules and addresses that get keys, a run keeps only enough to tell it from another. */
const KEPT_AS_GIVEN = [
  ...["agent_timeout", "context_length", "max_diff_mb", "fresh_grading", "fetch_allow"],
  ...Object.keys(SANDBOX_SETTINGS),
];

const agentOf = ({ agent }: Settings): Settings => (isRecord(agent) ? agent : {});

export function findEpisode(reader: StoreReader, given: string): StoredRun {
  const found = findAttempts(reader, wholeId(reader, given)).at(-1);
  const ledger = found?.attempt && reader.ledgers.get(found.attempt.folder);
  if (!found?.attempt || !ledger) throw new InputError(`--store: no runner of these stores opened session ${given}`);
  const episode = reader.read(found) as RunnerEpisode;
  requireOwnAgent(ledger, episode.attempt);
  const task = ledger.groups<GroupSpec>().spec(episode.attempt.groupId)?.task;
  return {
    episode,
    folder: ledger.folder,
    settings: episode.run?.settings ?? {},
    trainersTask: task && taskSchema.parse(task),
    graderDigest: found.attempt.grader,
  };
}

/** A run's settings as the values of flags. */
export function flagsOfRun(settings: Settings): Settings {
  const { preset, command } = agentOf(settings);
  const usual: Settings = USUAL_SIZE;
  // A size that is given is a ceiling, and the usual one is not.
  const kept = KEPT_AS_GIVEN.filter((key) => settings[key] !== null && settings[key] !== usual[key]);
  return {
    ...Object.fromEntries(kept.map((key) => [key, settings[key]])),
    tool: settings.tools,
    agent_command: command,
    agent: bundledPresets().find((name) => name === preset),
  };
}

/** Says how the agent differs from the run's, or gives null. */
export function agentChange(settings: Settings, agent: Agent): string | null {
  if (isDeepStrictEqual(JSON.parse(JSON.stringify(agent.identity)), settings.agent)) return null;
  const { preset, version = "", command } = agentOf(settings);
  if (command !== undefined) return `its run had another agent, --agent-command ${JSON.stringify(command)}`;
  const earlier = `${preset} ${version}`.trim();
  return earlier === agent.name
    ? `its agent, ${earlier}, has another preset or build now`
    : `its run had another agent, ${earlier}; if a file of yours describes that one, give it to --agent`;
}

/** The one of that id in --tasks. */
export function taskIn({ tasks, refused }: Runner, id: string): Task {
  const task = tasks.find((each) => each.id === id);
  if (task) return task;
  const row = refused.find((each) => each.id === id);
  throw new InputError(row ? `${row.place}: ${row.problem}` : `--tasks has no task ${JSON.stringify(id)}`);
}

/** Says how the task differs from the episode's, as far as the store can tell, or gives null. */
export function taskChange({ episode: { attempt, work }, trainersTask }: StoredRun, task: Task): string | null {
  const stored = trainersTask ? startingPointDigest(trainersTask) : work()?.taskDigest;
  if (stored !== undefined)
    return stored === startingPointDigest(task) ? null : "its task's prompt, files or setup have changed";
  // An episode that did not come to its grading has only its id to go by.
  if (attempt.forkedFrom) return null;
  return groupIdOf(attempt.runId, task) === attempt.groupId ? null : "its task has changed";
}
