// Colours that carry meaning. Each can be seen on the light and on the dark background.
export const [BLUE, GREEN, AMBER, RED, VIOLET, TEAL, PINK, GREY] = [
  "#4c6ef5",
  "#2f9e63",
  "#f0a020",
  "#e5484d",
  "#9161e8",
  "#15aabf",
  "#e64fa3",
  "#8b93a1",
] as const;

const OUTCOMES = new Map([
  ["running", BLUE],
  ["completed", GREEN],
  ["finalized", GREEN],
  ["agent_failed", AMBER],
  ["agent_timeout", VIOLET],
  ["budget_exhausted", TEAL],
  ["transfer_failed", "#94b62b"],
  ["cancelled", GREY],
  ["setup_failed", "#f76707"],
  ["sandbox_lost", PINK],
  ["gateway_failed", "#a8323a"],
  ["grader_failed", "#f59a9d"],
  ["runner_lost", "#9c5b3c"],
  ["tool_failed", "#b8407e"],
  ["diverged", "#7a6a2f"],
]);

/** Reds are the infrastructure's failures. */
export const outcomeColour = (outcome: string): string => OUTCOMES.get(outcome) ?? RED;

/** Takes a colour of this file's, and an opacity from 0 to 1. */
export const tint = (colour: string, opacity: number): string =>
  colour +
  Math.round(255 * opacity)
    .toString(16)
    .padStart(2, "0");
