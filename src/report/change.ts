/** From what can cause the others to what only follows from them. */
const TIERS = ["setup", "infrastructure", "policy", "branching", "tasks", "effect"] as const;
export type Tier = (typeof TIERS)[number];

/** One thing that differs between two sets of episodes. */
export interface Change {
  /** Such as `template`, `engine_failed`, `malformed_calls`, `branch:compacted` or `reward`. */
  readonly what: string;
  readonly tier: Tier;
  /** A setting, a hash, a share or a mean. */
  readonly before: string | number;
  readonly after: string | number;
  /** The change in standard deviations of one episode, negative when it is for the better. Null for a setting. */
  readonly harm: number | null;
  /** All of it, in a sentence. */
  readonly text: string;
}

/** A cause that has eased comes after all that have grown, and reward leads the effects. */
function rankOf({ what, tier, harm }: Change): number {
  const effects = TIERS.indexOf("effect");
  if (tier === "effect") return effects + (what === "reward" ? 1 : 2);
  return (harm ?? 0) < 0 ? effects : TIERS.indexOf(tier);
}

/** Settings keep their order, and figures of one tier go by their harm. */
export const byCause = (a: Change, b: Change): number => rankOf(a) - rankOf(b) || (b.harm ?? 0) - (a.harm ?? 0);

// How the report writes numbers. A dash stands for one that is not known.

export function percent(share: number | null): string {
  if (share === null) return "-";
  return `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;
}

export function amount(value: number | null): string {
  if (value === null) return "-";
  const size = Math.abs(value);
  return value.toFixed(size >= 100 ? 0 : size >= 10 ? 1 : size >= 0.01 || size === 0 ? 2 : 4);
}

export const seconds = (ms: number | null): string => (ms === null ? "-" : `${amount(ms / 1000)} s`);
