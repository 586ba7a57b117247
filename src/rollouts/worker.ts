// The thread that reads a finished group back from the store and packs it, which takes a second for a large one.
import { workerData } from "node:worker_threads";
import { messageOf } from "../../common/errors.js";
import { serveThread } from "../../common/thread.js";
import type { AttemptRecord } from "../../runner/ledger/ledger.js";
import { episodeIdOf } from "../../runner/task/episodes.js";
import { Stores } from "../records/stores.js";
import { type EndedEpisode, type PackRequest, packGroup } from "./delivery.js";

const stores = new Stores([workerData]);

/** One that cannot be read comes too, with its problem. */
function readEpisode(episodeId: string, { group, updates }: PackRequest): EndedEpisode {
  let attempt: AttemptRecord | undefined;
  try {
    const [stored] = stores.lastAttempts(episodeId).map((each) => stores.read(each));
    attempt = stored?.attempt;
    if (!stored || !attempt) throw new Error("it is not in the ledger");
    const session = stored.result() ?? null;
    if (attempt.rowCount && !session?.trajectories.length) throw new Error("its session is not in the store");
    const [before, now] = [session?.oldest_resumes ?? null, updates.get(attempt.gateway)];
    // A count that has fallen was begun anew.
    return { attempt, session, staleness: before !== null && now !== undefined && now >= before ? now - before : null };
  } catch (error) {
    attempt ??= {
      ...{ episodeId, attempt: 0, runId: "", groupId: group.id, taskId: group.spec.task.id, gateway: null },
      ...{
        sessionId: null,
        outcome: null,
        reward: null,
        detail: null,
        rewardInfo: null,
        rowCount: null,
        warnings: null,
      },
    };
    const problem = `episode ${episodeId} cannot be read: ${messageOf(error)}`;
    return { attempt, session: null, staleness: null, problem };
  }
}

function* episodesOf(request: PackRequest): Generator<EndedEpisode> {
  const { id, spec } = request.group;
  for (let at = 0; at < spec.n; at++) yield readEpisode(episodeIdOf(id, at), request);
}

serveThread<PackRequest>(
  (request) => packGroup(request, episodesOf(request)),
  () => stores.close(),
);
