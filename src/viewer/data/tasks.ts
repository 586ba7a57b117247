// A run by task, and by what its tasks' metadata says.
import type { TaskLine } from "../../report/breakdown.js";
import { healthOf } from "../../report/figures.js";
import type { TaskListing, ValueListing } from "../api.js";
import type { Query } from "../queries.js";
import { ksOf } from "./lines.js";
import { isInRange, pageOf, type SortKey, sorted } from "./listing.js";
import { hasWords } from "./search.js";
import type { Snapshot } from "./snapshot.js";

const TASK_KEYS: Readonly<Record<Query<"tasks">["sort"], (task: TaskLine) => SortKey>> = {
  task: (task) => task.task_id,
  episodes: (task) => task.episodes,
  passed: ({ passed, rewarded }) => (rewarded > 0 ? passed / rewarded : null),
  reward: (task) => task.mean_reward,
  turns: (task) => task.turns_per_episode,
  prompt: (task) => task.prompt_tokens_per_episode,
  sampled: (task) => task.sampled_tokens_per_episode,
};

export function listTasks(snapshot: Snapshot, query: Query<"tasks">): TaskListing {
  const whole = snapshot.scope(query.run);
  const matches = hasWords(query.q ?? "", (task: TaskLine) => [task.task_id]);
  const chosen = whole
    .part(query)
    .tasks()
    .filter((task) => isInRange(task.mean_reward, query) && matches(task));
  const ordered = sorted(chosen, TASK_KEYS[query.sort], query);
  return { ...pageOf(whole, query, ordered, (task) => task), keys: whole.keys() };
}

export function listValues(snapshot: Snapshot, query: Query<"values">): ValueListing {
  const whole = snapshot.scope(query.run);
  const part = whole.part(query);
  const ks = ksOf(part.health());
  const listing = pageOf(whole, query, part.values(query.key), ([value, some]) => ({
    value,
    health: healthOf(some, ks),
  }));
  return { ...listing, keys: whole.keys(), ks };
}
