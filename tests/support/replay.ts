import { admin, ok } from "./gateway.js";

export const recordingOf = (session, fork) =>
  fetch(`${session.root}/recording${fork === undefined ? "" : `?fork=${fork}`}`, { headers: admin });

/** Gives the reply to posting `source`'s recording to `session`. `fork` goes to the first, and the rest to the second. */
export async function postRecording(source, session, { fork, ...query } = {}) {
  const body = await (await recordingOf(source, fork)).arrayBuffer();
  return fetch(`${session.root}/replay?${new URLSearchParams(query)}`, { method: "POST", headers: admin, body });
}

/** A new session of the test gateway's, which replays `source`. */
export async function replayOf(gateway, source, { spec, ...query } = {}) {
  const session = await gateway.session(spec);
  await ok(postRecording(source, session, query));
  return session;
}
