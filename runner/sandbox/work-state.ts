import { orAborted } from "../../common/async.js";
import { stateHeader } from "../../common/work-state.js";
import { MAX_FIRST_LOOK_MS, type WorkSpec, workStateSchema } from "../../sidecar/link/protocol.js";
import type { Sandbox } from "./sandbox.js";

/** The supervisor keeps to its own bounds. This is for one that is stuck, or far away. */
const TIMEOUT_MS = MAX_FIRST_LOOK_MS + 4000;

/** Evidence for a replay. No episode needs it, so whatever goes wrong only leaves a call without any. */
export class WorkStates {
  private isWatching = false;

  constructor(private readonly sandbox: Pick<Sandbox, "link" | "workdir" | "home">) {}

  /** Changes count from now. */
  async begin(writable: readonly string[]): Promise<void> {
    const { workdir, home } = this.sandbox;
    this.isWatching = (await this.ask("PUT", { workdir, home, writable: [...writable] })) === true;
  }

  /** As the value of its header. */
  async read(): Promise<string | undefined> {
    const state = this.isWatching ? workStateSchema.safeParse(await this.ask("GET")).data : undefined;
    return state && stateHeader(state);
  }

  private async ask(method: "PUT" | "GET", spec?: WorkSpec): Promise<unknown> {
    const { link } = this.sandbox;
    try {
      const stream = link.open(method, "/state");
      if (spec) stream.end(JSON.stringify(spec));
      return await orAborted(link.answer(stream), AbortSignal.timeout(TIMEOUT_MS)).finally(() => stream.destroy());
    } catch {
      return undefined;
    }
  }
}
