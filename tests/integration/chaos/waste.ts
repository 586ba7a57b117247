// Counts the tokens that the engine sampled and that no delivered row trains.
import { trainedLogprobs } from "./checks.js";

/** A token's cause is what became of the last session that held it. */
export function thrownAway(tokens, { turns, attempts }, groups, states) {
  const episodes = groups.flatMap(({ episodes }) => episodes);
  const trained = new Set(trainedLogprobs(episodes));
  const delivered = new Map(episodes.map((episode) => [episode.session_id, episode]));
  const cancelled = new Set(states.filter(({ state }) => state === "cancelled").map(({ id }) => id));
  const holders = new Map(turns.flatMap(({ session_id, logprobs }) => [...logprobs].map((each) => [each, session_id])));

  function causeOf(logprob, { call, wasDiskFull }) {
    const session = holders.get(logprob);
    if (!session && call.wasDropped) return "the engine cut the reply";
    if (!session)
      return `the reply was under way at ${wasDiskFull ? "a full disk" : "a kill, a pause or a cancellation"}`;
    const { group_id, outcome, reward } = attempts.get(session) ?? {};
    if (cancelled.has(group_id)) return "the trainer cancelled the group";
    if (reward !== null) return delivered.has(session) ? "the agent never got the reply" : "the group was run again";
    if (delivered.has(session)) return `no retry was left after ${outcome}`;
    const [first] = turns.find(({ session_id }) => session_id === session).logprobs;
    return `${holders.get(first) === session ? "nothing" : "only a part"} was resumed after ${outcome}`;
  }

  const counts = {};
  for (const [logprob, token] of tokens) {
    if (trained.has(logprob)) continue;
    const cause = causeOf(logprob, token);
    counts[cause] = (counts[cause] ?? 0) + 1;
  }
  const percent = (count) => Number(((100 * count) / tokens.size).toFixed(2));
  const causes = Object.entries(counts).sort(([, a], [, b]) => b - a);
  return {
    sampled: tokens.size,
    percentThrownAway: percent(tokens.size - trained.size),
    percentByCause: Object.fromEntries(causes.map(([cause, count]) => [cause, percent(count)])),
  };
}
