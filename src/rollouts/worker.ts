// The thread that reads a finished group back from the store and packs it, which takes a second for a large one.
import { workerData } from "node:worker_threads";
import { messageOf } from "../../common/errors.js";
import { lowerThreadPriority } from "../../common/priority.js";
import { serveThread } from "../../common/thread.js";
import { COPY_BLOB } from "../../runner/ledger/copies.js";
import { episodeIdOf } from "../../runner/task/episodes.js";
import { Stores } from "../records/stores.js";
import { type EndedEpisode, type PackerRequest, type PackRequest, packGroup } from "./delivery.js";
import { Held } from "./held.js";

lowerThreadPriority();
const stores = new Stores([workerData]);

/** One that cannot be read comes too, with its problem. */
function readEpisode(episodeId: string, now: number | undefined): EndedEpisode {
  let attempt: EndedEpisode["attempt"] = { episodeId };
  try {
    const [stored] = stores.lastAttempts(episodeId).map((each) => stores.read(each));
    if (!stored?.attempt) throw new Error("it is not in the ledger");
    attempt = stored.attempt;
    // A shard can share this folder, but only the ledger's copy has its age in the count that the shards share.
    const session = (attempt.gateway === null ? stored.result() : stored.copy()) ?? null;
    if (attempt.rowCount && !session?.trajectories.length) throw new Error("its session is not in the store");
    const before = session?.oldest_resumes ?? null;
    // A count that has fallen was begun anew.
    return { attempt, session, staleness: before !== null && now !== undefined && now >= before ? now - before : null };
  } catch (error) {
    const problem = `episode ${episodeId} cannot be read: ${messageOf(error)}`;
    return { attempt, session: null, staleness: null, problem };
  }
}

function* episodesOf({ group, updates }: PackRequest): Generator<EndedEpisode> {
  for (const [at, now] of updates.entries()) yield readEpisode(episodeIdOf(group.id, at), now);
}

function readBlob(name: string): Uint8Array {
  const holder = name.startsWith(COPY_BLOB) ? stores.ledgers.get(workerData)?.copies : stores.sessions.get(workerData);
  if (!holder) throw new Error(`no store holds ${name}`);
  return holder.blob(name);
}

const held = new Held(readBlob);

serveThread<PackerRequest>(
  (request) => {
    if ("parts" in request) return { chunks: [held.read(request.parts, request.room)] };
    if ("release" in request) {
      held.release(request.release);
      return { chunks: [] };
    }
    const packed = packGroup(request, episodesOf(request));
    return { ...packed, chunks: held.keep(packed.chunks) };
  },
  () => stores.close(),
);
