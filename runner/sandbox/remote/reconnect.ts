import { setTimeout as sleep } from "node:timers/promises";
import { Silence } from "../../../common/async.js";
import { messageOf } from "../../../common/errors.js";
import { backoffMs } from "../../../common/retry.js";
import { ResumableStream } from "../../../sidecar/link/resumable.js";
import { type RemoteSandbox, SandboxGone } from "./backend.js";

export interface LinkTimes {
  readonly heartbeatMs: number;
  /** A sandbox that has not been heard for this long is lost. */
  readonly lostAfterMs: number;
}

const FIRST_REDIAL_MS = 50;
const LONGEST_REDIAL_MS = 3000;
const DIAL_TIMEOUT_MS = 20_000;

/** A stream to the supervisor that dials again whenever it is cut. It is destroyed, with the cause, when that is futile. */
export function keepConnected(sandbox: RemoteSandbox, { heartbeatMs, lostAfterMs }: LinkTimes): ResumableStream {
  const link = new ResumableStream(heartbeatMs);
  const closed = new AbortController();
  let trouble = "";
  let redials = 0;
  // Counted in ticks, so that a runner which was suspended does not blame its sandboxes.
  let silentTicks = 0;
  let heardAt = link.heardAt;
  const watchdog = setInterval(() => {
    silentTicks = link.heardAt === heardAt ? silentTicks + 1 : 0;
    heardAt = link.heardAt;
    if ((silentTicks + 1) * heartbeatMs >= lostAfterMs)
      link.destroy(new Error(`it could not be reached for ${lostAfterMs / 1000} s${trouble && `: ${trouble}`}`));
  }, heartbeatMs);
  link.once("close", () => {
    clearInterval(watchdog);
    closed.abort();
  });
  link.on("up", () => {
    [trouble, redials] = ["", 0];
  });

  async function dialOnce(): Promise<void> {
    const silence = new Silence(DIAL_TIMEOUT_MS, () => new Error("it did not answer"), closed.signal);
    await link.attach(await silence.during((signal) => sandbox.dial(signal)));
  }

  void (async () => {
    while (!link.destroyed) {
      await dialOnce().catch((error: unknown) => {
        trouble = messageOf(error);
        if (error instanceof SandboxGone) link.destroy(error);
      });
      const restMs = redials === 0 ? 0 : backoffMs(redials - 1, FIRST_REDIAL_MS, LONGEST_REDIAL_MS);
      redials++;
      await sleep(restMs, null, { signal: closed.signal }).catch(() => undefined);
    }
  })();
  return link;
}
