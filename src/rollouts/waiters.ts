// Requests that wait, each under what it waits for, so that a change costs nothing for those that it does not concern.
import { orAborted, Silence } from "../../common/async.js";
import type { Purpose } from "../../runner/task/episodes.js";

/** A group has changed, a draw has a group or has ended, any group has finished, or there is room for the submission with this ticket. */
export type Topic = `group ${string}` | `draw ${string}` | `finished ${Purpose}` | `room ${number}`;

export class Waiters {
  private readonly byTopic = new Map<Topic, Set<() => void>>();

  /** True once one of the topics is woken. False after the time, or when the caller has gone. */
  async next(topics: readonly Topic[], timeoutMs: number, gone: AbortSignal): Promise<boolean> {
    let wake = (): void => undefined;
    const woken = new Promise<boolean>((resolve) => {
      wake = () => {
        this.forget(topics, wake);
        resolve(true);
      };
    });
    for (const topic of topics) this.byTopic.set(topic, (this.byTopic.get(topic) ?? new Set()).add(wake));
    const silence = new Silence(timeoutMs, () => new Error("nothing has changed"), gone);
    return silence
      .during((signal) => orAborted(woken, signal))
      .catch(() => {
        this.forget(topics, wake);
        return false;
      });
  }

  wake(topic: Topic): void {
    for (const wake of this.byTopic.get(topic) ?? []) wake();
  }

  wakeAll(): void {
    for (const topic of this.byTopic.keys()) this.wake(topic);
  }

  private forget(topics: readonly Topic[], wake: () => void): void {
    for (const topic of topics) {
      const waiting = this.byTopic.get(topic);
      if (waiting?.delete(wake) && waiting.size === 0) this.byTopic.delete(topic);
    }
  }
}
