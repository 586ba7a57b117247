// The HTTP contract for sessions whose agents run elsewhere.
import { z } from "zod";
import { callRuleSchema, exactNumbers } from "../../common/api.js";
import { groupId, submissionSchema } from "./api.js";

const { n, purpose, sampling, limits, rows, max_staleness, with_conversations } = submissionSchema.shape;

const name = z.union([groupId, z.int()], "must be a short text or a whole number").nullish();
const ours = z.never("is set by the server").optional();
const beside = z.never("goes beside metadata, and not in it").optional();

export const openingSchema = z.strictObject({
  id: groupId.describe("Yours to choose. Opening the same session again changes nothing."),
  metadata: z
    .looseObject({
      group_id: name.describe("The default is `id`"),
      task_id: name.describe("The default is the group's id"),
      episode_id: ours,
      attempt: ours,
      purpose: beside,
      group_size: beside,
    })
    .check(exactNumbers)
    .default({})
    .describe("That of a group's first session comes back with the group"),
  group_size: n.describe("The group can be received once so many have ended. With none, it is only exported."),
  member: z
    .int()
    .min(0)
    .nullish()
    .describe("Its place in the group, where it replaces a session that has no reward. The default is a free one."),
  lease_s: z.number().min(1).max(604_800).default(300).describe("It ends with no reward unless it is renewed in time"),
  ...{ purpose, sampling, limits, rows, max_staleness, with_conversations },
  call_rules: z.array(callRuleSchema).max(100).default([]),
});
export type Opening = z.output<typeof openingSchema>;

export const renewalSchema = z.strictObject({ id: groupId });

const HARNESS_STOPPED = ["runner_lost", "cancelled"] as const;
const POLICY_STOPPED = ["agent_failed", "budget_exhausted"] as const;

export const endingSchema = z
  .strictObject({
    id: groupId,
    reward: z.number({ error: "must be a finite number or null" }).nullable(),
    info: z.record(z.string(), z.unknown()).optional().describe("Kept in `reward_info`"),
    outcome: z
      .enum([...HARNESS_STOPPED, ...POLICY_STOPPED])
      .optional()
      .describe("If the harness failed or was interrupted, or else if the policy failed or used up its budget"),
    detail: z.string().max(10_000).optional(),
  })
  .refine(
    ({ reward, outcome }) => reward === null || !HARNESS_STOPPED.some((each) => each === outcome),
    "a session that failed can have no reward",
  )
  .refine(
    ({ reward, outcome }) => reward !== null || !POLICY_STOPPED.some((each) => each === outcome),
    "a failure of the policy's needs a reward, or it would cost the policy nothing",
  );
export type Ending = z.output<typeof endingSchema>;

export const outsideSessionSchema = z.object({
  id: z.string(),
  session_id: z.string(),
  base_url: z.url(),
  gateway: z.string().nullable().describe("Its shard, or null for this server"),
  group_id: z.string(),
  episode_id: z.string(),
  member: z.int(),
  outcome: z.string().nullable().describe("null until it has ended"),
  reward: z.number().nullable().describe("As it was recorded: null if the agent had no fair try"),
  detail: z.string().nullable(),
});
export type OutsideSession = z.output<typeof outsideSessionSchema>;
