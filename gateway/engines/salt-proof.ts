import { randomId } from "../../common/digest.js";
import { SharedWork } from "./shared-work.js";

/** Servers drop a field that they do not know, so a cache hit is trusted only once another salt has been seen to miss. */
export class SaltProof {
  private provenFor: string | null = null;
  private readonly trial = new SharedWork();

  /** For a call that hit the cache. `cachedUnder` sends its prompt again, and gives how many tokens were cached. */
  async require(salt: string, cachedUnder: (salt: string) => Promise<number>, signal: AbortSignal): Promise<void> {
    // Each salt is proven afresh, as a trial behind a router can reach a worker that has nothing cached.
    if (this.provenFor === salt) return;
    await this.trial.join(async () => {
      if ((await cachedUnder(randomId())) > 0)
        throw new Error(
          "its prefix cache ignores the salt, and so can outlive a weight update; upgrade it, or flush the cache at each update and give --prefix-cache flushed",
        );
      this.provenFor = salt;
    }, signal);
  }
}
