import type { Played } from "./protocol.js";

/** What shows that the cause of a failure has passed: a sandbox's start, a model's reply, or a reward. */
type Proof = "start" | "reply" | "reward";

/** Failures of so many tasks point to the runner. Those of one point to the task. */
const [TASKS_TO_SUSPECT, TASKS_TO_REST] = [2, 3];
const MOST_TASKS = 16;
const REST_MS = 10_000;

/** Null for an ending that says nothing against its runner. */
function proofNeeded({ score: { outcome, reward }, logs }: Played): Proof | null {
  if (reward !== null || ["cancelled", "runner_lost", "diverged", "engine_failed"].includes(outcome)) return null;
  if (outcome === "gateway_failed") return "reply";
  // Setup has a log once the sandbox has started.
  return outcome === "setup_failed" && logs.setup === undefined ? "start" : "reward";
}

/** The tasks that have failed on one runner, for causes that it has not shown to be past. */
export class TrackRecord {
  private readonly failed = new Map<string, Proof>();
  private lastFailureAt = 0;

  get isClean(): boolean {
    return this.failed.size === 0;
  }

  get isSuspect(): boolean {
    return this.failed.size >= TASKS_TO_SUSPECT;
  }

  get isBad(): boolean {
    return this.failed.size >= TASKS_TO_REST;
  }

  get hasJustFailed(): boolean {
    return performance.now() - this.lastFailureAt < REST_MS;
  }

  /** Gives whether it is a failure that can be the runner's. */
  add(taskId: string, played: Played): boolean {
    if (played.score.reward !== null) this.failed.clear();
    const proof = proofNeeded(played);
    if (proof === null) return false;
    if (this.failed.size < MOST_TASKS) this.failed.set(taskId, proof);
    this.lastFailureAt = performance.now();
    return true;
  }

  prove(proof: Proof): void {
    for (const [taskId, needed] of this.failed) if (needed === proof) this.failed.delete(taskId);
  }
}
