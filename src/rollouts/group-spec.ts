// Fills a submission in from the server's settings.

import type { ForkSource, Sampling } from "../../common/api.js";
import { digestOf, withSortedKeys } from "../../common/digest.js";
import { ApiError } from "../../common/http/errors.js";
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

export interface GroupDefaults {
  readonly tasks: ReadonlyMap<string, Task>;
  readonly checkTask: TaskCheck;
  readonly rules: RowRules;
  readonly n: number;
  readonly sampling: Readonly<Record<Purpose, Sampling>>;
  readonly limits: SessionSettings["limits"];
  readonly maxStaleness: number | null;
}

function taskOf({ task: given, task_id: id }: GroupRequest, { tasks, checkTask, rules }: GroupDefaults): Task {
  const refuseExcluded = (field: string, own: string | undefined): void => {
    if (own !== undefined && rules.excluded.has(own))
      throw new ApiError("invalid_request", `${field}: ${JSON.stringify(own)} is left out by the server's --exclude`);
  };
  if (given == null) {
    refuseExcluded("task_id", String(id));
    const listed = tasks.get(String(id));
    if (listed) return listed;
    const why = tasks.size > 0 ? `the server's --tasks has no ${JSON.stringify(id)}` : "the server has no --tasks";
    throw new ApiError("invalid_request", `task_id: ${why}`);
  }
  const { task, id: own } = readTask({ value: given }, rules.mapping);
  refuseExcluded("task", own);
  const problem = typeof task === "string" ? task : checkTask(task);
  if (typeof task === "string" || problem) throw new ApiError("invalid_request", `task: ${problem}`);
  return task;
}

export function resolveGroup(
  submission: GroupRequest,
  defaults: GroupDefaults,
  task = taskOf(submission, defaults),
): GroupSpec {
  const { purpose, rows, metadata } = submission;
  return {
    task,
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
