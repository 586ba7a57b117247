// A reward that is made of several graders' rewards.

import { z } from "zod";
import { orDefault } from "../../common/json.js";
import type { GraderSpec } from "../task/task.js";
import type { Grade } from "./grader.js";

export function partsSchemaOf(grader: z.ZodType<GraderSpec>) {
  const name = z.string().regex(/^[A-Za-z][\w-]{0,63}$/, "must be a word that starts with a letter");
  return z.strictObject({
    kind: z.literal("parts"),
    combine: orDefault(z.enum(["sum", "product"]), "sum" as const),
    parts: z
      .array(z.strictObject({ name, weight: orDefault(z.number(), 1), grader }))
      .min(1, "must not be empty")
      .refine((parts) => new Set(parts.map((part) => part.name)).size === parts.length, "names one part twice"),
  });
}

type PartsSpec = z.output<ReturnType<typeof partsSchemaOf>>;
type GradedPart = PartsSpec["parts"][number] & Grade;

export const isParts = (spec: GraderSpec): spec is PartsSpec => spec.kind === "parts";

/** The parts run in order. Each keeps its own reward, unweighted, under its name. */
export async function combineParts(
  { combine, parts }: PartsSpec,
  grade: (spec: GraderSpec, at: number) => Promise<Grade>,
): Promise<Grade> {
  const graded: GradedPart[] = [];
  for (const part of parts) graded.push({ ...part, ...(await grade(part.grader, graded.length)) });

  const weighted = graded.map(({ weight, reward }) => weight * reward);
  const inner = ({ name, parts: own = {} }: GradedPart): [string, number][] =>
    Object.entries(own).map(([key, value]) => [`${name}.${key}`, value]);
  const infos = graded.flatMap(({ name, info }) => (info ? [[name, info] as const] : []));
  return {
    // Adding 0 turns -0 into 0.
    reward: weighted.reduce((a, b) => (combine === "sum" ? a + b : a * b)) + 0,
    verdict: graded.map(({ name, verdict }) => `${name}: ${verdict}`).join("; "),
    log: graded.flatMap(({ name, log }) => (log ? `== ${name}\n${log}` : [])).join("\n"),
    parts: Object.fromEntries(graded.flatMap((part) => [[part.name, part.reward], ...inner(part)])),
    ...(infos.length > 0 && { info: Object.fromEntries(infos) }),
  };
}
