// Fills a submission in from the server's settings.

import type { ForkSource, Sampling } from "../../common/api.js";
import { digestOf, withSortedKeys } from "../../common/digest.js";
import { ApiError } from "../../common/http/errors.js";
import type { GroupRecord } from "../../runner/ledger/groups.js";
import type { RowRules } from "../../runner/loaders/load.js";
import { readTask } from "../../runner/loaders/read-task.js";
import type { Purpose, SessionSettings } from "../../runner/task/episodes.js";
import type { Task, TaskCheck } from "../../runner/task/task.js";
import type { GroupRequest, RowRule } from "./api.js";

/** It is stored, so a group means the same after a restart with other defaults. */
export interface GroupSpec extends SessionSettings {
  readonly task: Task;
  readonly n: number;
  readonly rows: RowRule;
  readonly maxStaleness: number | null;
  readonly withConversations: boolean;
  readonly metadata: Record<string, unknown>;
  readonly fork?: ForkSource;
}

/** Of a group whose agents run elsewhere. */
export interface OutsideSpec extends Omit<GroupSpec, "task"> {
  readonly task: Pick<Task, "id">;
  readonly runId: string;
}

export type StoredSpec = GroupSpec | OutsideSpec;

export const isSubmitted = (group: GroupRecord<StoredSpec>): group is GroupRecord<GroupSpec> =>
  !("runId" in group.spec);

export interface SessionDefaults {
  readonly n: number;
  readonly sampling: Readonly<Record<Purpose, Sampling>>;
  readonly limits: SessionSettings["limits"];
  readonly maxStaleness: number | null;
}

export interface GroupDefaults extends SessionDefaults {
  readonly tasks: ReadonlyMap<string, Task>;
  readonly checkTask: TaskCheck;
  readonly rules: RowRules;
}

function refuseExcluded(field: string, id: string | undefined, { excluded }: RowRules): void {
  if (id !== undefined && excluded.has(id))
    throw new ApiError("invalid_request", `${field}: ${JSON.stringify(id)} is left out by the server's --exclude`);
}

export function listedTask(field: string, id: GroupRequest["task_id"], { tasks, rules }: GroupDefaults): Task {
  refuseExcluded(field, String(id), rules);
  const listed = tasks.get(String(id));
  if (listed) return listed;
  const why = tasks.size > 0 ? `the server's --tasks has no ${JSON.stringify(id)}` : "the server has no --tasks";
  throw new ApiError("invalid_request", `${field}: ${why}`);
}

function taskOf({ task: given, task_id: id }: GroupRequest, defaults: GroupDefaults): Task {
  if (given == null) return listedTask("task_id", id, defaults);
  const { checkTask, rules } = defaults;
  const { task, id: own } = readTask({ value: given }, rules.mapping);
  refuseExcluded("task", own, rules);
  const problem = typeof task === "string" ? task : checkTask(task);
  if (typeof task === "string" || problem) throw new ApiError("invalid_request", `task: ${problem}`);
  return task;
}

export function resolveGroup(
  submission: GroupRequest,
  defaults: GroupDefaults,
  task = taskOf(submission, defaults),
): GroupSpec {
  return { task, ...resolveOptions(submission, defaults) };
}

export function resolveOptions(
  submission: Omit<GroupRequest, "id" | "wait_s">,
  defaults: SessionDefaults,
): Omit<GroupSpec, "task"> {
  const { purpose, rows, metadata } = submission;
  return {
    n: submission.n ?? defaults.n,
    sampling: { ...defaults.sampling[purpose], ...submission.sampling },
    limits: { ...defaults.limits, ...submission.limits },
    rows,
    maxStaleness: submission.max_staleness ?? (purpose === "train" ? defaults.maxStaleness : null),
    withConversations: submission.with_conversations,
    metadata,
  };
}

/** A restarted trainer can write the same keys in another order. */
export const submissionDigest = ({ wait_s: _varies, ...content }: GroupRequest): string =>
  digestOf(withSortedKeys(content));
