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
