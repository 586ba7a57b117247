// The service's half of an attempt that a runner plays. Only the service opens, rewards and closes the session, so a
// runner that has lost its lease has nothing to give a reward with, and rows never pass through a runner.
import { Semaphore } from "async-mutex";
import { messageOf } from "../../common/errors.js";
import { AttemptSession, type SessionRules } from "../attempt/attempt-session.js";
import type { AttemptControl, AttemptJob } from "../attempt/job.js";
import type { AttemptExecutor } from "../schedule/scheduler.js";
import { InfrastructureError } from "../task/outcome.js";
import { type Played, unplayed } from "./protocol.js";
import { Seat } from "./seats.js";

/** For each gateway. A lost runner's sessions all end at once, and so do all at a stop. */
const CLOSING_AT_ONCE = 64;

async function play(job: AttemptJob, control: AttemptControl, seat: Seat, sessionId: string): Promise<Played> {
  const { gateway, cancel, onReply } = control;
  const { runner, priority } = seat;
  cancel.throwIfAborted();
  const order = { kind: "play", job, priority, gateway: gateway.id, session_id: sessionId } as const;
  const played = await runner.play(order, { onReply, onStage: (stage) => seat.moveTo(stage) }, cancel);
  seat.record(job.task.id, played);
  if (played.score.outcome !== "cancelled" || cancel.aborted || runner.state === "gone") return played;
  return {
    ...played,
    score: { outcome: "runner_lost", reward: null, detail: `the runner ${runner.name} has stopped` },
  };
}

export function leasedAttempts(rules: SessionRules): AttemptExecutor["run"] {
  const closing = new Map<string, Semaphore>();
  return async (job, control, seat) => {
    if (!(seat instanceof Seat)) throw new Error("a leased attempt needs a place on a runner");
    const session = new AttemptSession(job, control);
    const { score, ...played } = await session
      .open(rules)
      .then(() => play(job, control, seat, session.id))
      .catch((error: unknown) =>
        control.cancel.aborted
          ? unplayed("cancelled", "the run was interrupted")
          : unplayed(error instanceof InfrastructureError ? error.outcome : "setup_failed", messageOf(error)),
      );
    const turns = closing.get(control.gateway.id) ?? new Semaphore(CLOSING_AT_ONCE);
    closing.set(control.gateway.id, turns);
    return { ...(await turns.runExclusive(() => session.rewardAndFinalize(score))), ...played };
  };
}
