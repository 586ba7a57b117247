// The episode that `rollcage check` plays. On a running gateway it is stored beside the training data.
type Metadata = Readonly<Record<string, unknown>>;

/** The purpose that no export or figure includes. */
export const TRIAL = "trial";

export const trialMetadata = (taskId: string): { task_id: string; trial: true } => ({ task_id: taskId, trial: true });

/** Only that exact shape counts, since a client's own metadata can have a key `trial` too. */
export const isTrial = ({ task_id: taskId, trial, ...others }: Metadata): boolean =>
  trial === true && typeof taskId === "string" && Object.keys(others).length === 0;
