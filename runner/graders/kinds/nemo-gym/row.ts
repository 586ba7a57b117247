// What the grader needs of a NeMo Gym row. The rest is the resources server's, and is passed on as it is.
import { z } from "zod";
import { excessOf, inexactNumberIn } from "../../../../common/json.js";

/** A tool's name is a route of the server's, and these are not for the policy. */
const RESERVED = ["verify", "seed_session", "close_session", "aggregate_metrics", "reverify_mode", "mcp"];

const toolSchema = z.looseObject({
  type: z.literal("function", "only function tools can be relayed"),
  name: z
    .string()
    .regex(/^\w[\w.-]{0,127}$/, "must be one word")
    .refine((name) => !RESERVED.includes(name.toLowerCase()), "is one of the server's own routes"),
  description: z.string().nullish(),
  parameters: z.record(z.string(), z.unknown()).nullish(),
});

const paramsSchema = z.looseObject({
  tools: z
    .array(toolSchema)
    .refine((tools) => new Set(tools.map(({ name }) => name)).size === tools.length, "names one tool twice")
    .optional(),
});
export type GymParams = z.output<typeof paramsSchema>;

export const gymRowSchema = z
  .looseObject({
    responses_create_params: paramsSchema,
    agent_ref: z.looseObject({ name: z.string().nullish() }).nullish(),
  })
  .superRefine((row, context) => {
    for (const [key, value] of Object.entries(row)) {
      const message = excessOf(value) ?? inexactNumberIn(value);
      if (message) context.addIssue({ code: "custom", path: [key], message });
    }
  });
export type GymRow = z.output<typeof gymRowSchema>;
