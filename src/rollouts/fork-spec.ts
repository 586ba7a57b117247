// Fills in a submission that forks a stored episode.
import type { ForkPoint } from "../../common/api.js";
import { InputError, messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import type { Ledger } from "../../runner/ledger/ledger.js";
import { taskSchema } from "../../runner/loaders/task-schema.js";
import { type Forked, findSource, type Source } from "../../runner/schedule/forks.js";
import type { GroupRequest } from "./api.js";
import { type GroupDefaults, type GroupSpec, resolveGroup } from "./group-spec.js";

export interface ForkOptions {
  readonly ledger: Ledger;
  readonly defaults: GroupDefaults;
  requireForkable(source: Source, group: Forked): Promise<void>;
}

/** With no task given it takes the source's: as a trainer submitted that, or else from the server's tasks. */
function withTask(submission: GroupRequest, { attempt }: Source, { ledger, defaults }: ForkOptions): GroupSpec {
  if (submission.task != null || submission.task_id != null) return resolveGroup(submission, defaults);
  const stored = ledger.groups<GroupSpec>().spec(attempt.groupId);
  if (!stored) return resolveGroup({ ...submission, task_id: attempt.taskId }, defaults);
  return resolveGroup(submission, defaults, taskSchema.parse(stored.task));
}

export async function resolveFork(submission: GroupRequest, at: ForkPoint, options: ForkOptions): Promise<GroupSpec> {
  try {
    const source = findSource(options.ledger, at);
    const spec = withTask(submission, source, options);
    await options.requireForkable(source, { ...spec, purpose: submission.purpose });
    return { ...spec, fork: source.fork };
  } catch (error) {
    if (error instanceof ApiError) throw error;
    throw new ApiError(error instanceof InputError ? "invalid_request" : "gateway_failed", `fork: ${messageOf(error)}`);
  }
}
