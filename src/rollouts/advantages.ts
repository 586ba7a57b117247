export interface Advantages {
  readonly baseline: number | null;
  readonly advantages: readonly (number | null)[];
}

/** Takes one reward for each episode, however many rows it has. A null has no vote, and gets no advantage. */
export function groupAdvantages(rewards: readonly (number | null)[]): Advantages {
  const votes = rewards.filter((reward) => reward !== null);
  const [first] = votes;
  if (first === undefined) return { baseline: null, advantages: rewards };
  // Equal rewards must give exactly 0, or a trainer that divides by the spread would train on rounding.
  const baseline = votes.every((vote) => vote === first) ? first : votes.reduce((a, b) => a + b) / votes.length;
  return { baseline, advantages: rewards.map((reward) => (reward === null ? null : reward - baseline)) };
}
