// The gateway's HTTP contract, as both the gateway and the runner see it.
import { z } from "zod";
import { bytesSchema } from "./bytes.js";
import { inexactNumberIn, orDefault } from "./json.js";

export const MAX_BODY_BYTES = 32 * 1024 * 1024;
/** Routed experts take hundreds of bytes for each token. */
export const MAX_RECORDING_BYTES = 2 ** 30;

export { ERROR_HEADER } from "./http/errors.js";
/** Names a reply, so that a proxy which has read all of it can say so. */
export const REPLY_HEADER = "x-rollcage-reply";
/** A proxy's word on who made a call. The session refuses a `foreign` one, and counts both kinds among its warnings. */
export const CALLER_HEADER = "x-rollcage-caller";
export type Caller = "foreign" | "unknown";
/** A proxy's word that a call must be refused if it offers tools, since the model cannot call them. */
export const REFUSE_TOOLS_HEADER = "x-rollcage-refuse-tools";
/** The warning for a reply that looks like a tool call, and was not read as one. */
export const UNREAD_CALL = "unread_tool_call";

/** Raw logprobs are taken before temperature and truncation, tempered ones between the two, and processed ones after. */
export const LOGPROBS_MODES = ["raw_logprobs", "tempered_logprobs", "processed_logprobs", "unknown"] as const;

export const versionSchema = z.union([z.number(), z.string().min(1).max(1000)], "must be a number or a short string");
export type Version = z.output<typeof versionSchema>;

/** For a value that must come back as it was given. */
export const exactNumbers = z.superRefine((value: unknown, context) => {
  const problem = inexactNumberIn(value);
  if (problem) context.addIssue(problem);
});

export const metadataSchema = z.record(z.string(), z.unknown()).check(exactNumbers);

export const resumeSchema = z.strictObject({ version: versionSchema.check(exactNumbers) });

export const weightsStatusSchema = z.object({
  paused: z.boolean(),
  version: versionSchema.nullable().describe("null until one is announced"),
  resumes: z.int().describe("How many updates there have been. Staleness counts these."),
});
export type WeightsStatus = z.output<typeof weightsStatusSchema>;

export const samplingFields = {
  temperature: z.number().min(0).max(100),
  top_p: z.number().gt(0).max(1),
  top_k: z.int().min(-1),
  max_tokens: z.int().positive(),
};

const samplingSchema = z.object({ ...samplingFields, max_tokens: samplingFields.max_tokens.nullable() });
const askedSamplingSchema = z.strictObject({
  temperature: orDefault(samplingFields.temperature, 1),
  top_p: orDefault(samplingFields.top_p, 1),
  top_k: orDefault(samplingFields.top_k, -1),
  max_tokens: orDefault(samplingFields.max_tokens, null),
});
export type Sampling = z.output<typeof samplingSchema>;

const limitsSchema = z.object({ turns: z.int().nullable(), tokens: z.int().nullable() });
const askedLimitsSchema = z.strictObject({
  turns: orDefault(z.int().positive(), null),
  tokens: orDefault(z.int().positive(), null),
});
export type Limits = z.output<typeof limitsSchema>;

const marker = z.string().min(1).max(1000).optional();

/** Labels the calls for which all of its conditions hold. Each text is one that the call's own must contain. */
export const callRuleSchema = z
  .strictObject({
    label: z.enum(["subagent", "compaction", "auxiliary"]),
    system: marker,
    last_user: marker,
    any_user: marker,
    model: marker,
    has_tools: z.boolean().optional(),
    headers: z
      .record(z.string().regex(/^x-[a-z0-9-]+$/, "must be a lower-case header name that starts with x-"), z.string())
      .refine((headers) => Object.keys(headers).length > 0, "must name a header")
      .optional(),
  })
  .refine(
    (rule) => Object.keys(rule).length > 1,
    "needs a condition: system, last_user, any_user, model, has_tools or headers",
  );
export type CallRule = z.output<typeof callRuleSchema>;
export type CallLabel = CallRule["label"];

export const sessionSpecSchema = z.strictObject({
  sampling: orDefault(askedSamplingSchema, askedSamplingSchema.parse({})),
  limits: orDefault(askedLimitsSchema, askedLimitsSchema.parse({})),
  metadata: orDefault(metadataSchema, {} as Record<string, unknown>),
  call_rules: orDefault(z.array(callRuleSchema).max(100), [] as CallRule[]),
  train_auxiliary: orDefault(z.boolean(), false),
  token_fields: z.boolean().nullish().describe("Replies carry NeMo Gym's three token fields"),
  with_conversations: z.boolean().nullish().describe("The result has each row as messages too"),
});
export type SessionSpec = z.output<typeof sessionSpecSchema>;

export const sessionHandleSchema = z.object({ session_id: z.string(), base_url: z.url(), reward_info_url: z.url() });
export type SessionHandle = z.output<typeof sessionHandleSchema>;

const rewardSchema = z.number({ error: "must be a finite number or null" }).nullable().optional();
export const rewardInfoSchema = z
  .looseObject({ reward: rewardSchema, reward_score: rewardSchema })
  .refine((info) => info.reward !== undefined || info.reward_score !== undefined, "needs reward or reward_score")
  .refine(
    (info) => info.reward === undefined || info.reward_score === undefined || info.reward === info.reward_score,
    "reward and reward_score differ",
  );
export type RewardInfo = z.output<typeof rewardInfoSchema>;

export const rewardBodySchema = z.object({ reward_info: rewardInfoSchema });

export const deliveredSchema = z.strictObject({ reply_ids: z.array(z.string()) });

export function rewardOf(info: RewardInfo | null): number | null {
  return info?.reward ?? info?.reward_score ?? null;
}

const faultSchema = z.object({
  code: z.enum(["engine_failed", "gateway_failed"]),
  message: z.string(),
  /** A retry of the failed call succeeded. */
  recovered: z.boolean(),
});
export type Fault = z.output<typeof faultSchema>;

/** A session that lost a call on our side had no fair try, so the reward that was posted for it does not stand. */
export const standingReward = (info: RewardInfo | null, faults: readonly Fault[]): number | null =>
  faults.every(({ recovered }) => recovered) ? rewardOf(info) : null;

export const recordingQuerySchema = z.object({
  fork: z.coerce
    .number()
    .int()
    .min(0)
    .optional()
    .describe("Only so many replies, as context. Without it, all of them, to be trained in the session that resumes."),
  through: z
    .string()
    .optional()
    .describe("For a resume: leave out what the session sampled after the reply with this id, or all if none has it"),
});
export type RecordingQuery = z.output<typeof recordingQuerySchema>;

export const replayQuerySchema = z.object({
  shift: z.coerce.number().int().default(0).describe("This gateway's count of resumes, less that of the recording's"),
  max_staleness: z.coerce.number().int().min(0).optional().describe("Refuse tokens to train that are older than this"),
});
export type ReplayQuery = z.output<typeof replayQuerySchema>;

export const forkPointSchema = z.strictObject({
  episode_id: z.string(),
  replies: z.int().min(0).describe("How many of its first replies are replayed. Auxiliary calls do not count."),
});
export type ForkPoint = z.output<typeof forkPointSchema>;

export const forkSourceSchema = z.object({ ...forkPointSchema.shape, attempt: z.int() });
/** The stored episode whose first replies a fork replays. */
export type ForkSource = z.output<typeof forkSourceSchema>;

const replayStatusSchema = z.object({
  replayed: z.int().describe("Turns that came from the recording"),
  left: z.int().describe("Recorded replies that the agent has yet to ask for"),
  divergence: z.string().nullable().describe("Where it diverged. It then has no rows."),
});
export type ReplayStatus = z.output<typeof replayStatusSchema>;

/** Why a replay that has ended is not to be trained, or null. */
export const divergenceAtEnd = ({ divergence, left }: ReplayStatus): string | null =>
  divergence ?? (left > 0 ? `the replay diverged at its end: the agent did not ask for ${left} of the replies` : null);

export const sessionStatusSchema = z.object({
  session_id: z.string(),
  state: z.enum(["open", "finalized"]),
  has_tokens: z.boolean(),
  sampling: samplingSchema,
  limits: limitsSchema,
  metadata: z.record(z.string(), z.unknown()),
  reward: z.number().nullable(),
  /** The turns by their label, and as `main` those that have none. */
  calls: z.record(z.string(), z.int()),
  usage: z.object({ turns: z.int(), prompt_tokens: z.int(), completion_tokens: z.int() }),
  warnings: z.array(z.object({ code: z.string(), detail: z.string(), count: z.int() })),
  faults: z.array(faultSchema),
  waiting_ms: z.number(),
  images: z.int().optional().describe("How many different images the model was shown, if it sees any"),
  replay: replayStatusSchema.optional(),
});
export type SessionStatus = z.output<typeof sessionStatusSchema>;

export const routedExpertsSchema = z.object({
  dtype: z.enum(["uint8", "uint16"]),
  shape: z
    .tuple([z.int(), z.int(), z.int()])
    .describe("One less than the row's ids, the layers, and the experts for each"),
  data: bytesSchema.describe(
    "Little-endian, in C order. Entry t is for the pass that read id t and predicted id t + 1",
  ),
});
export type RoutedExperts = z.output<typeof routedExpertsSchema>;

export const imageFileSchema = z.object({ media_type: z.string(), width: z.int(), height: z.int(), data: bytesSchema });
export type ImageFile = z.output<typeof imageFileSchema>;
export const imageFilesSchema = z.record(z.string(), imageFileSchema).describe("The rows' images, by digest");

/** The defaults are for rows from before those fields. */
export const trajectorySchema = z.looseObject({
  kind: z.string(),
  branch_reason: z.string().nullable(),
  branch_detail: z.string().nullable(),
  prompt_ids: z.array(z.int()),
  response_ids: z.array(z.int()),
  response_mask: z.array(z.int()),
  response_logprobs: z.array(z.number()),
  version_spans: z.array(z.object({ start: z.int(), end: z.int(), version: versionSchema.nullable() })),
  min_version: versionSchema.nullable().default(null),
  max_version: versionSchema.nullable().default(null),
  num_turns: z.int(),
  sampling: samplingSchema,
  logprobs_mode: z.string(),
  special_tokens: z.string(),
  prefix_cache: z.string().default("unknown"),
  replica_spans: z
    .array(z.object({ start: z.int(), end: z.int(), replica: z.string() }))
    .optional()
    .describe("Where there are several replicas: which one sampled each trained part of `response_ids`"),
  routed_experts: routedExpertsSchema.optional(),
  images: z
    .array(z.object({ digest: z.string(), start: z.int(), end: z.int() }))
    .optional()
    .describe("Each image's SHA-256, and its place in `prompt_ids` followed by `response_ids`"),
});
export type Trajectory = z.output<typeof trajectorySchema>;

export const conversationSchema = z.object({
  kind: z.string(),
  branch_reason: z.string().nullable(),
  tools: z.array(z.unknown()),
  messages: z.array(z.record(z.string(), z.unknown())),
  truncated: z.literal(true).optional().describe("A token limit cut its last reply short"),
  forced_call: z
    .literal(true)
    .optional()
    .describe("Its last request demanded a tool call, as one for a typed output does"),
  replies: z
    .array(z.object({ message: z.int(), start: z.int() }))
    .optional()
    .describe("With tokens: each sampled message's place in `messages`, and where it starts in `response_ids`"),
});
/** In the Chat Completions shape. */
export type Conversation = z.output<typeof conversationSchema>;

export const exclusionSchema = z.object({ reason: z.string(), tokens: z.int() });
/** Sampled tokens that are in no row, and why. */
export type Exclusion = z.output<typeof exclusionSchema>;

export const finalizeQuerySchema = z.object({
  bytes: z.enum(["true", "false"]).default("true").describe("With false, it lacks the routes and the images' files"),
});

export const sessionResultSchema = z.object({
  session_id: z.string(),
  reward: z.number().nullable(),
  reward_info: rewardInfoSchema.nullable(),
  /** False for a hosted API's session, which has conversations in place of rows. */
  has_tokens: z.boolean(),
  trajectories: z.array(trajectorySchema),
  conversations: z.array(conversationSchema).optional(),
  images: imageFilesSchema.optional(),
  excluded: z.array(exclusionSchema),
  replies: z.int().optional().describe("How many the agent got, as a fork counts them"),
  oldest_resumes: z.int().nullable().default(null).describe("The gateway's `resumes` at its oldest trained token"),
  faults: z.array(faultSchema),
});
export type SessionResult = z.output<typeof sessionResultSchema>;

export const sessionOutlineSchema = sessionResultSchema
  .pick({ session_id: true, oldest_resumes: true })
  .extend({ rows: z.int().describe("How many `trajectories` its result has") });
export type SessionOutline = z.output<typeof sessionOutlineSchema>;

export const gatewayInfoSchema = z.object({
  model: z.string(),
  /** Changes with the model, its tokenizer, its template or the settings that shape a prompt. */
  fingerprint: z.string(),
  context_length: z.int(),
  /** The model is shown tools, and its calls are read. */
  supports_tools: z.boolean(),
  images: z.boolean().optional().describe("The model is shown images. Otherwise each becomes a placeholder"),
  routed_experts: z.boolean().optional().describe("Rows carry the experts that the engine chose"),
  no_images: z.string().optional().describe("Why the model is shown no images"),
  no_tools: z
    .object({
      cause: z.string(),
      chat_only: z.boolean().describe("It has no calls. If false, it has some that are not read."),
    })
    .optional()
    .describe("Why `supports_tools` is false"),
});
export type GatewayInfo = z.output<typeof gatewayInfoSchema>;

/** Names have no order, so among them the first and the last sampled stand in. One unknown span hides both ends. */
export function versionRange(
  spans: readonly { readonly version: Version | null }[],
): Pick<Trajectory, "min_version" | "max_version"> {
  const versions = spans.map(({ version }) => version);
  if (versions.includes(null)) return { min_version: null, max_version: null };
  const ordered = versions.every((version) => typeof version === "number") ? versions.sort((a, b) => a - b) : versions;
  return { min_version: ordered[0] ?? null, max_version: ordered.at(-1) ?? null };
}
