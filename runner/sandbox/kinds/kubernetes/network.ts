// What a namespace's policies leave open to a pod. enforcement.ts tries whether they hold.
import { z } from "zod";

type Labels = Readonly<Record<string, string>>;

const selectorSchema = z.object({
  matchLabels: z.record(z.string(), z.string()).default({}),
  matchExpressions: z
    .array(
      z.object({
        key: z.string(),
        operator: z.enum(["In", "NotIn", "Exists", "DoesNotExist"]),
        values: z.array(z.string()).default([]),
      }),
    )
    .default([]),
});

export const networkPolicySchema = z.object({
  metadata: z.object({ name: z.string() }),
  spec: z.object({
    podSelector: selectorSchema.prefault({}),
    policyTypes: z.array(z.string()).default([]),
    ingress: z.array(z.unknown()).default([]),
    egress: z.array(z.unknown()).default([]),
  }),
});
export type NetworkPolicy = z.output<typeof networkPolicySchema>;

function selects({ matchLabels, matchExpressions }: z.output<typeof selectorSchema>, labels: Labels): boolean {
  return (
    Object.entries(matchLabels).every(([key, value]) => labels[key] === value) &&
    matchExpressions.every(({ key, operator, values }) => {
      const value = labels[key];
      const isIn = value !== undefined && values.includes(value);
      return { In: isIn, NotIn: !isIn, Exists: value !== undefined, DoesNotExist: value === undefined }[operator];
    })
  );
}

/** Why such a pod can have traffic that way, or null if it cannot. Policies add up, so one that allows is enough. */
export function openingOf(
  policies: readonly NetworkPolicy[],
  labels: Labels,
  direction: "Ingress" | "Egress",
): string | null {
  const rules = direction === "Ingress" ? "ingress" : "egress";
  const own = policies.filter(({ spec }) => spec.policyTypes.includes(direction) && selects(spec.podSelector, labels));
  if (own.length === 0) return `no NetworkPolicy for ${rules} selects them`;
  const allowing = own.find(({ spec }) => spec[rules].length > 0);
  return allowing ? `the NetworkPolicy ${allowing.metadata.name} allows some ${rules}` : null;
}
