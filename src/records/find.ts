// Finds the episodes and tasks that a user names, and says what there is when a name matches nothing or too much.
import { InputError } from "../../common/errors.js";
import { printableLine } from "../../common/escape.js";
import type { EpisodeHeader } from "./episode.js";
import { buildFilter, type FilterOptions } from "./filter.js";
import type { Joined } from "./join.js";
import type { Stores } from "./stores.js";

const MOST_LISTED = 10;

const EPISODES = `SELECT DISTINCT episode_id FROM attempts
  WHERE instr(episode_id, @given) = 1 OR (instr(group_id, @group) = 1 AND episode_id = group_id || @sample) LIMIT @most`;
const SESSIONS = "SELECT id FROM sessions WHERE instr(id, @given) = 1 LIMIT @most";
const ATTEMPT_AT_TASK = "SELECT 1 FROM attempts WHERE task_id = ?";
const SESSION_AT_TASK = "SELECT 1 FROM sessions WHERE CAST(settings ->> '$.metadata.task_id' AS TEXT) = ?";

/** An id can be cut short, and an episode's can also keep its number: `3f2a-1` for `3f2a9c07-1`. */
function idsLike({ ledgers, sessions }: Stores, given: string): string[] {
  const [, group = null, sample = null] = given.match(/^(.+)(-\d+)$/s) ?? [];
  const values = { given, group, sample, most: MOST_LISTED + 1 };
  const episodeIds = [...ledgers.values()].flatMap((file) => file.sql<string>(EPISODES).pluck().all(values));
  const sessionIds = [...sessions.values()].flatMap((file) => file.sql<string>(SESSIONS).pluck().all(values));
  return [...new Set([...episodeIds, ...sessionIds])];
}

const hasTask = ({ ledgers, sessions }: Stores, id: string): boolean =>
  [...ledgers.values()].some((file) => file.sql(ATTEMPT_AT_TASK).get(id)) ||
  [...sessions.values()].some((file) => file.sql(SESSION_AT_TASK).get(id));

function listed(ids: readonly string[]): string {
  const lines = [...ids.slice(0, MOST_LISTED).map(printableLine), ...(ids.length > MOST_LISTED ? ["and more"] : [])];
  return lines.map((line) => `\n  ${line}`).join("");
}

function unknownEpisode(stores: Stores, given: string): InputError {
  const like = given ? idsLike(stores, given) : [];
  const hint =
    like.length > 0
      ? `It is short for:${listed(like)}`
      : hasTask(stores, given)
        ? "That is a task, and show --task lists its episodes."
        : stores.ledgers.size === 0
          ? "A gateway's store knows only sessions, so add a --store for the runner's."
          : "rollcage show lists the latest ones.";
  return new InputError(`--store has no episode ${JSON.stringify(given)}. ${hint}`);
}

/** The whole id of the episode or session that this stands for. */
export function wholeId(stores: Stores, given: string): string {
  if (stores.attemptsAt(given).length > 0) return given;
  const [only, another] = given ? idsLike(stores, given) : [];
  if (only === undefined || another !== undefined) throw unknownEpisode(stores, given);
  return only;
}

/** The attempts at the episode that has this whole id, or this session. The last one is the one that counts. */
export function findAttempts(stores: Stores, id: string): Joined[] {
  const attempts = stores.attemptsAt(id);
  if (attempts.length === 0) throw unknownEpisode(stores, id);
  if (attempts.filter(({ standing }) => standing !== "replaced").length > 1)
    throw new InputError(`--store: several runners have an episode ${id}; name only one of their stores`);
  return attempts;
}

export interface PickOptions extends FilterOptions {
  readonly episode?: readonly string[];
  readonly task: readonly string[];
}

type Pickable = Pick<EpisodeHeader, "episode_id" | "session_id" | "task_id"> &
  Parameters<ReturnType<typeof buildFilter>>[0];

/** The filter, narrowed to the episodes and tasks that are named. Ids must be whole, so that no script gets another's data. */
export function buildPicker(stores: Stores, options: PickOptions): (episode: Pickable) => string | null {
  const [episodes, tasks] = [new Set<string | null>(options.episode), new Set<string | null>(options.task)];
  for (const id of options.episode ?? []) if (stores.attemptsAt(id).length === 0) throw unknownEpisode(stores, id);
  for (const id of options.task)
    if (!hasTask(stores, id)) throw new InputError(`--task: the store has no episode of a task ${JSON.stringify(id)}`);
  // To name an episode is to ask for it, even if it is for evaluation.
  const purpose = options.purpose ?? (episodes.size > 0 ? "all" : undefined);
  const filter = buildFilter({ ...options, purpose }, stores.runs());
  return (episode) => {
    if (episodes.size > 0 && !episodes.has(episode.episode_id) && !episodes.has(episode.session_id))
      return "by --episode";
    return tasks.size > 0 && !tasks.has(episode.task_id) ? "by --task" : filter(episode);
  };
}
