/** From best to worst. */
export const STATUSES = ["PASSED", "XFAIL", "SKIPPED", "FAILED", "ERROR"] as const;
export type Status = (typeof STATUSES)[number];

/** A test's name, and one thing that was said of it. */
export type Result = readonly [name: string, status: Status];

export const isStatus = (word: string | undefined): word is Status => STATUSES.includes(word as Status);
export const isFailure = (status: Status): boolean => status === "FAILED" || status === "ERROR";

/** Of two failures it gives the later, as R2E-Gym's expected statuses do. */
export const worse = (earlier: Status | undefined, later: Status): Status =>
  earlier && !isFailure(later) && STATUSES.indexOf(earlier) > STATUSES.indexOf(later) ? earlier : later;

/** Each name keeps its worst status, so a printed pass cannot outvote a failure. */
export function worstOf(results: Iterable<Result>): Map<string, Status> {
  const statuses = new Map<string, Status>();
  for (const [name, status] of results) statuses.set(name, worse(statuses.get(name), status));
  return statuses;
}
