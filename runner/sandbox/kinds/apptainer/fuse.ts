// A libfuse 3.18 that was built without statx, as conda-forge's is, never answers when a file's birth time is asked for.
// `stat` and Node ask for it, so an agent's commands would hang on the image's files, and its episode would score 0.
import { setTimeout as sleep } from "node:timers/promises";
import { CreationRefused } from "../../remote/backend.js";

const ANSWERS_WITHIN_S = 30;

/** `root` is the container's, as `run` sees it. Only the end of the container frees a `stat` that has no answer. */
export async function requireStatx(run: (args: readonly string[]) => Promise<unknown>, root: string): Promise<void> {
  const answered = new AbortController();
  const abort = (): void => answered.abort();
  // An error is an answer too.
  run(["stat", "-c", "%W", `${root}/bin`]).then(abort, abort);
  const isSilent = await sleep(ANSWERS_WITHIN_S * 1000, true, { signal: answered.signal }).catch(() => false);
  if (isSilent)
    throw new CreationRefused(
      `Apptainer's FUSE helpers left \`stat\` on the image without an answer for ${ANSWERS_WITHIN_S} s. conda-forge's libfuse3 3.18 does that, so install 'fuse-overlayfs<1.16' 'squashfuse<0.6' beside Apptainer`,
    );
}
