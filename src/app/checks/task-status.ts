import type { Trial } from "../../../runner/attempt/task-trial.js";

export interface TaskTrials {
  /** None for a task with no solution. */
  readonly solved: readonly Trial[];
  readonly untouched: readonly Trial[];
}

export interface TaskStatus {
  readonly status: "sound" | "unproven" | "broken" | "trivial" | "flaky" | "needs_history";
  readonly detail: string;
}

export const isBad = ({ status }: TaskStatus): boolean => status !== "sound" && status !== "unproven";

/** Weights that add up to 1 can miss it by a rounding error. */
const EPSILON = 1e-9;

const listed = (trials: readonly Trial[]): string => trials.map(({ reward }) => reward ?? "nothing").join(", ");

function varies([first, ...others]: readonly Trial[]): boolean {
  const differs = (a: number | null, b: number | null): boolean =>
    a === null || b === null ? a !== b : Math.abs(a - b) > EPSILON;
  return first !== undefined && others.some(({ reward }) => differs(reward, first.reward));
}

/** The full reward is 1 or more. */
export function statusOf({ solved, untouched }: TaskTrials): TaskStatus {
  for (const [who, trials] of [
    ["the solution", solved],
    ["doing nothing", untouched],
  ] as const) {
    const worst = trials.toSorted((a, b) => (a.reward ?? -Number.MAX_VALUE) - (b.reward ?? -Number.MAX_VALUE))[0];
    if (varies(trials)) return { status: "flaky", detail: `${who} scored ${listed(trials)}: ${worst?.detail}` };
    if (worst?.reward === null) return { status: "broken", detail: `${who} got no reward: ${worst.detail}` };
  }
  const [best, idle] = [solved[0]?.reward ?? null, untouched[0]?.reward ?? 0];
  if (best !== null && best < 1 - EPSILON)
    return { status: "broken", detail: `the solution scored ${best}: ${solved[0]?.detail}` };
  if (idle >= (best ?? 1) - EPSILON) return { status: "trivial", detail: `doing nothing scored ${idle}` };
  return best === null ? { status: "unproven", detail: "it has no solution to try" } : { status: "sound", detail: "" };
}
