// The rollout service's HTTP contract.
import { z } from "zod";
import {
  conversationSchema,
  exclusionSchema,
  forkPointSchema,
  forkSourceSchema,
  imageFilesSchema,
  metadataSchema,
  rewardInfoSchema,
  samplingFields,
  sessionStatusSchema,
  trajectorySchema,
} from "../../common/api.js";
import { DRAW_STAGES, DROP_REASONS } from "../../runner/ledger/draws.js";

const MAX_GROUP_SIZE = 10_000;

export const groupId = z
  .string()
  .min(1)
  .max(200)
  .refine((id) => !/\p{C}/u.test(id), "must be printable");
const groupIds = z.array(groupId).max(10_000);
const purposeSchema = z.enum(["train", "eval"]);
const waitSchema = z.number().min(0).max(60).default(0);

const rowRuleSchema = z.enum(["all", "main", "most_sampled", "drawn"]);
export type RowRule = z.output<typeof rowRuleSchema>;

export const submissionSchema = z
  .strictObject({
    id: groupId.describe("Yours to choose. Submitting the same group again changes nothing."),
    task: z
      .record(z.string(), z.unknown())
      .nullish()
      .describe(
        "A task, as a line of a tasks file holds it. Its `prompt` is text, or a list of Chat Completions messages.",
      ),
    task_id: z.union([z.string(), z.int()]).nullish().describe("A task of the server's --tasks"),
    fork: forkPointSchema
      .nullish()
      .describe("Each episode replays the start of this stored one. With no task given, the task is that one's."),
    n: z.int().positive().max(MAX_GROUP_SIZE).nullish().describe("Episodes. The default is the server's -n."),
    purpose: purposeSchema.default("train"),
    sampling: z
      .strictObject(samplingFields)
      .partial()
      .nullish()
      .describe("Each value replaces the server's. For `eval`, the server's are its --eval-* values."),
    limits: z.strictObject({ turns: z.int().positive(), tokens: z.int().positive() }).partial().nullish(),
    rows: rowRuleSchema.default("all").describe("All of an episode's rows, or the one that this rule picks"),
    max_staleness: z.int().min(0).nullish().describe("The default is the server's for `train`, and none for `eval`"),
    with_conversations: z.boolean().default(false).describe("Give each row as messages too"),
    metadata: metadataSchema.default({}).describe("Comes back with the group"),
    wait_s: waitSchema.describe("How long to wait for room, before a 429"),
  })
  .refine(
    ({ task, task_id, fork }) => (task == null ? task_id != null || fork != null : task_id == null),
    "needs task or task_id, and not both",
  );
export type GroupRequest = z.output<typeof submissionSchema>;

const { n, sampling, limits, rows, max_staleness, with_conversations, metadata } = submissionSchema.shape;

export const drawRequestSchema = z.strictObject({
  id: groupId.max(180).describe("Yours to choose. Asking for the same draw again changes nothing."),
  count: z.int().positive().max(10_000).describe("How many groups with a signal to find"),
  max_groups: z
    .int()
    .positive()
    .nullish()
    .describe("How many to try at most. The default is 10 x count, or 64 if more."),
  task_ids: z
    .array(z.union([z.string(), z.int()]))
    .min(1)
    .nullish()
    .describe("The default is all of the server's --tasks, unless one of them has been used for evaluation"),
  purpose: z.literal("train", "must be train, since evaluation is never filtered").default("train"),
  ...{ n, sampling, limits, rows, max_staleness, with_conversations, metadata },
});
export type DrawRequest = z.output<typeof drawRequestSchema>;

export const drawStateSchema = z.object({
  id: z.string(),
  state: z.enum(DRAW_STAGES).describe("It is `drawing` until each group that it keeps has been received"),
  error: z.string().nullable().describe("Why it is `short`"),
  group_ids: z.array(z.string()).describe("Once it has ended, the groups that it kept, in the order that they started"),
  dropped: z.partialRecord(z.enum(DROP_REASONS), z.int()).describe("Once it has ended, how many had no signal"),
});
export type DrawState = z.output<typeof drawStateSchema>;

export const querySchema = z
  .strictObject({
    ids: groupIds.min(1).optional().describe("Only these groups, whatever their purpose"),
    draw: groupId.optional().describe("Only this draw's groups. Once it has ended, the call does not wait."),
    purpose: purposeSchema.default("train"),
    after: z.int().min(0).default(0).describe("An earlier reply's `cursor`, to pass over the groups that you hold"),
    limit: z.int().positive().default(16).describe("At most this many. A reply also ends once it is past 100 MB."),
    wait_s: waitSchema.describe("How long to wait for the first group"),
  })
  .refine(({ ids, draw }) => !ids || !draw, "takes ids or draw, and not both");
export type Query = z.output<typeof querySchema>;

export const acknowledgementSchema = z.strictObject({ ids: groupIds });
export const cancellationSchema = z.union(
  [
    z.strictObject({ ids: groupIds }),
    z.strictObject({ draw: groupId }),
    z.strictObject({
      all: z.literal(true),
      forget_rewards: z.boolean().optional().describe("Draws start again with no memory of tasks"),
    }),
  ],
  'must be {"ids": [...]}, {"draw": ID} or {"all": true}',
);

const stateSchema = z.enum(["running", "finished", "acknowledged", "cancelled"]);
export const groupStateSchema = z.object({ id: z.string(), state: stateSchema });
export type GroupState = z.output<typeof groupStateSchema>;
export const groupStatesSchema = z.object({ groups: z.array(groupStateSchema) });

const tokenCounts = {
  sampled_tokens: z.int(),
  delivered_tokens: z.int().describe("Those with mask 1 in the rows given. `excluded` accounts for the rest."),
};

const episodeSchema = z.object({
  episode_id: z.string(),
  attempt: z.int(),
  session_id: z.string().nullable(),
  outcome: z.string(),
  detail: z.string().nullable(),
  reward: z.number().nullable(),
  reward_info: rewardInfoSchema.nullable(),
  advantage: z.number().nullable().describe("reward - baseline. null, with no rows, if it must not be trained."),
  staleness: z.int().nullable().describe("Resumes since its oldest trained token, or null if unknown"),
  replies: z.int().nullable().describe("How many the agent got, as `fork` counts them. null if unknown."),
  trajectories: z.array(trajectorySchema.extend({ group_id: z.string(), episode_id: z.string(), attempt: z.int() })),
  conversations: z.array(conversationSchema).optional(),
  excluded: z.array(exclusionSchema),
  warnings: sessionStatusSchema.shape.warnings,
  ...tokenCounts,
});
export type DeliveredEpisode = z.output<typeof episodeSchema>;

const groupSchema = z.object({
  id: z.string(),
  run_id: z.string(),
  task_id: z.string(),
  purpose: purposeSchema,
  metadata: z.record(z.string(), z.unknown()),
  forked_from: forkSourceSchema.optional(),
  baseline: z.number().nullable().describe("The mean reward of the episodes that have an advantage"),
  reruns: z.int().describe("How often it was run again, for being stale or from another model or agent"),
  error: z.string().nullable().describe("Why it cannot be given whole. It then has no rows and no advantages."),
  episodes: z.array(episodeSchema),
  images: imageFilesSchema.optional(),
  ...tokenCounts,
});
export type DeliveredGroup = z.output<typeof groupSchema>;

export const deliverySchema = z.object({
  groups: z.array(groupSchema).describe("In the order that they finished"),
  closed: z.array(groupStateSchema).describe("Those among `ids` that are acknowledged or cancelled"),
  cursor: z.int(),
  draw: drawStateSchema.optional().describe("If `draw` was asked for"),
});
export type Delivery = z.output<typeof deliverySchema>;

export const serviceStatusSchema = z.object({
  model: z.string(),
  context_length: z.int(),
  images: z.boolean().describe("The model is shown images, so rows can have them"),
  routed_experts: z.boolean().describe("Rows carry the experts that the engine chose"),
  n: z.int(),
  max_pending: z.int(),
  task_count: z.int(),
  gateways: z.array(z.string()).describe("The shards to pause and resume. Empty when this server is the gateway."),
  groups: z.record(stateSchema, z.int()),
});
export type ServiceStatus = z.output<typeof serviceStatusSchema>;
