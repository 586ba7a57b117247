// A replay gives its replies at once, but for those whose time can change what the agent's tools do.
import type { SessionStore } from "../store/store.js";
import type { Reply, Turn } from "../turn/types.js";

const IN_BACKGROUND =
  /(?<![&>|])&(?![&>\w])|\b(?:nohup|setsid|tmux|screen -|systemctl|service \S+ (?:re)?start)|background"\s*:\s*true/;
/** A server had the time that the model took to come up. */
const AFTER_A_START_MS = 30_000;
/** Python, for one, misses an edit that keeps a file's size and falls in the second of its last change. */
const AFTER_A_WRITE_MS = 1000;

const startsInBackground = ({ toolCalls, content }: Reply): boolean =>
  IN_BACKGROUND.test(toolCalls.length > 0 ? toolCalls.map((call) => call.arguments).join("\n") : content);

/** It is never longer than the turn took. `state` is the work folder's at its call. */
export function waitMsOf(store: SessionStore, id: string, turn: Turn, state?: string, parent?: Turn): number {
  const tookMs = store.durationMs(id, turn.index);
  if (parent && startsInBackground(parent.reply)) return Math.min(tookMs, AFTER_A_START_MS);
  const isUnchanged = parent && state !== undefined && state === store.call(id, parent.index).workState;
  return isUnchanged ? 0 : Math.min(tookMs, AFTER_A_WRITE_MS);
}
