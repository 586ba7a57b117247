/** What an attempt goes through, in this order. */
export const STAGES = ["setup", "agent", "grading"] as const;
export type Stage = (typeof STAGES)[number];
export type PerStage = Record<Stage, number>;
