import { ApiError } from "../../common/http/errors.js";
import type { SessionLimits } from "./services.js";
import type { Session } from "./session.js";

/** The sessions that are in memory. All that an idle one knows is in the store too, so it can be dropped at any time. */
export class LiveSessions {
  /** The longest unused comes first. */
  private readonly entries = new Map<string, { readonly session: Session; readonly usedAt: number }>();
  private readonly sweeper: NodeJS.Timeout;

  constructor(
    private readonly limits: SessionLimits,
    private readonly onUnload: (id: string) => void,
  ) {
    this.sweeper = setInterval(() => this.sweep(), limits.idleMs / 4).unref();
  }

  get all(): Session[] {
    return Array.from(this.entries.values(), ({ session }) => session);
  }

  get(id: string): Session | undefined {
    return this.entries.get(id)?.session;
  }

  use(id: string, load: () => Session): Session {
    const known = this.get(id);
    if (!known && this.entries.size >= this.limits.live) this.makeRoom();
    const session = known ?? load();
    this.entries.delete(id);
    this.entries.set(id, { session, usedAt: performance.now() });
    return session;
  }

  drop(id: string): void {
    if (this.entries.delete(id)) this.onUnload(id);
  }

  close(): void {
    clearInterval(this.sweeper);
  }

  private makeRoom(): void {
    for (const [id, { session }] of this.entries)
      if (!session.isBusy) {
        this.drop(id);
        return;
      }
    throw new ApiError("unavailable", `${this.limits.live} sessions have a call under way, which is the limit`);
  }

  private sweep(): void {
    const idleBefore = performance.now() - this.limits.idleMs;
    for (const [id, { session, usedAt }] of this.entries) {
      if (usedAt > idleBefore) return;
      if (session.isBusy) this.use(id, () => session);
      else this.drop(id);
    }
  }
}
