// Gives a new session a recording, if the two fit.
import { isDeepStrictEqual } from "node:util";
import type { ReplayQuery } from "../../common/api.js";
import { Slices } from "../../common/async.js";
import { ApiError } from "../../common/http/errors.js";
import type { RecordedTurn } from "../store/replays.js";
import type { SessionRecord, SessionSettings, SessionStore } from "../store/store.js";
import type { Recording } from "./recording.js";

/** A row states these once for all of its trained tokens. */
const OF_A_ROW = ["sampling", "logprobs_mode", "special_tokens", "prefix_cache", "train_auxiliary"] as const;

const isResumed = ({ head }: RecordedTurn): boolean => head.origin === "resumed";

function misfit({ settings: recorded, turns }: Recording, own: SessionSettings): string | undefined {
  if (recorded.fingerprint !== own.fingerprint) return "it was recorded with another model, template or prompt setting";
  const changed = turns.some(isResumed) && OF_A_ROW.find((key) => !isDeepStrictEqual(recorded[key], own[key]));
  if (changed) return `it was recorded with another ${changed}`;
  const required = turns.filter(({ head }) => head.isRequired);
  const tokens = required.reduce((sum, { head }) => sum + head.turn.replyLength, 0);
  if (required.length > (own.limits.turns ?? Infinity) || tokens > (own.limits.tokens ?? Infinity))
    return `its ${required.length} replies of ${tokens} tokens are past this session's budget`;
  return undefined;
}

/**
 * To repeat it changes nothing, once it has ended. It is stored a slice at a time, and takes effect in a last commit.
 * `beforeLast` is called just before that, and can throw.
 */
export async function loadRecording(
  store: SessionStore,
  { id, settings }: SessionRecord,
  recording: Recording,
  { shift, max_staleness: maxStaleness = Infinity }: ReplayQuery,
  beforeLast?: () => void,
): Promise<void> {
  if (store.replays.status(id)) return;
  const turns = recording.turns.map(({ head, ...bytes }) => {
    const versions = head.versions.map((run) => ({ ...run, resumes: run.resumes + shift }));
    return { head: { ...head, versions }, ...bytes };
  });
  const refuseMisfit = (): void => {
    const now = store.weights()?.resumes ?? 0;
    const isStale = ({ head: { turn, versions } }: RecordedTurn): boolean =>
      turn.trainable && versions.some(({ resumes }) => now - resumes > maxStaleness);
    const problem =
      (store.usage(id).turns > 0 && "this session has made calls already") ||
      (turns.filter(isResumed).some(isStale) && "its tokens are too stale to be trained") ||
      misfit(recording, settings);
    if (problem) throw new ApiError("conflict", `the recording cannot be replayed: ${problem}`);
  };
  refuseMisfit();

  const slices = new Slices();
  store.replays.discard(id);
  try {
    for (const turn of turns) await slices.did(store.replays.add(id, turn));
    for (const image of recording.images) {
      store.images.addFile(image);
      await slices.did(image.bytes.length);
    }
    refuseMisfit();
    beforeLast?.();
    store.atomically(() => {
      store.replays.begin(id);
      // Another recording's refusal can have deleted a file meanwhile.
      for (const image of recording.images) store.images.add(id, image);
      for (const warning of recording.warnings) store.countWarning(id, warning, warning.count);
    });
  } catch (error) {
    store.replays.discard(id);
    if (recording.images.length > 0) store.images.deleteUnused();
    throw error;
  }
}
