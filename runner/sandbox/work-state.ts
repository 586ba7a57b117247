import { orAborted } from "../../common/async.js";
import { MAX_FIRST_LOOK_MS, type WorkSpec } from "../../sidecar/link/protocol.js";
import type { Sandbox } from "./sandbox.js";

/** The supervisor keeps to its own bounds. This is for one that is stuck, or far away. */
export const LOOK_TIMEOUT_MS = MAX_FIRST_LOOK_MS + 4000;

/**
 * From now on, each model call comes with what has changed in the agent's folders. That is evidence for a replay. No
 * episode needs it, so whatever goes wrong only leaves the calls without any.
 */
export async function watchWorkFolders(
  { link, workdir, home }: Pick<Sandbox, "link" | "workdir" | "home">,
  writable: readonly string[],
): Promise<void> {
  const spec: WorkSpec = { workdir, home, writable: [...writable] };
  try {
    const stream = link.open("PUT", "/state").end(JSON.stringify(spec));
    await orAborted(link.answer(stream), AbortSignal.timeout(LOOK_TIMEOUT_MS)).finally(() => stream.destroy());
  } catch {
    // A lost sandbox shows at the agent's command.
  }
}
