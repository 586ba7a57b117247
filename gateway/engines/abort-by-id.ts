// Routes come with a request's last event, so a request that wants them is aborted by its id, and read to its end.
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { backoffMs } from "../../common/retry.js";
import { EngineAborted, type EngineRequest } from "./engine.js";

const FIRST_REPEAT_MS = 100;
const LONGEST_REPEAT_MS = 2000;

type Abort = (ended: AbortSignal) => Promise<void>;

/** For one server. `remedy` says what gives it a route to abort by. */
export class AbortById {
  private hasWarned = false;

  constructor(private readonly remedy: string) {}

  async during<T>({ routesFrom, interrupt }: EngineRequest, abort: Abort, generate: () => Promise<T>): Promise<T> {
    if (routesFrom === undefined || !interrupt) return generate();
    if (interrupt.aborted) throw new EngineAborted("it was interrupted before it began");
    const ended = new AbortController();
    interrupt.addEventListener("abort", () => void this.insist(abort, ended.signal), { signal: ended.signal });
    return generate().finally(() => ended.abort());
  }

  /** An abort that overtakes its request does nothing, and is answered like any other. */
  private async insist(abort: Abort, ended: AbortSignal): Promise<void> {
    try {
      for (let repeats = 0; ; repeats++) {
        await abort(ended);
        await sleep(backoffMs(repeats, FIRST_REPEAT_MS, LONGEST_REPEAT_MS), null, { signal: ended });
      }
    } catch (error) {
      if (ended.aborted || this.hasWarned) return;
      this.hasWarned = true;
      log.warn(
        `the engine did not abort a request (${messageOf(error)}), so a pause or a stop sequence waits for the whole reply; ${this.remedy}.`,
      );
    }
  }
}
