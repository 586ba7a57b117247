// What a service and its runners say to each other. The runner makes every request, and each is safe to repeat.
import { z } from "zod";
import { gatewayInfoSchema, sessionStatusSchema } from "../../common/api.js";
import { isRecord } from "../../common/json.js";
import { changesSchema } from "../../sidecar/link/protocol.js";
import { lessonSchema } from "../task/lessons.js";
import { type NullOutcome, OUTCOMES, SCORED } from "../task/outcome.js";
import { STAGES } from "../task/stages.js";

/** A runner renews at least this often in the time of one lease. */
export const RENEWALS_PER_LEASE = 6;
/** It holds an agent's changes, before and after, as base64. */
export const MAX_ENDING_BYTES = 256 * 2 ** 20;

const stage = z.enum(STAGES);
const outcome = z.enum(OUTCOMES);
const runner = z
  .string()
  .regex(/^[0-9a-f]{8,64}$/)
  .describe("Chosen by the runner, anew for each lease. Its sandboxes bear it as their owner.");
const attempt = z.int().describe("The number of the order that gave it");
/** Users' data, of which `z.record` would drop a key `__proto__`. */
const anyObject = z.unknown().refine(isRecord, "must be an object") as z.ZodType<Record<string, unknown>>;

export const joiningSchema = z.object({
  runner,
  host: z.string().min(1).max(255),
  pid: z.int(),
  terms: anyObject.describe("Its release and the settings that can change a reward. They must be the service's."),
  limits: z.record(stage, z.int().positive()),
});
export type Joining = z.output<typeof joiningSchema>;

export const welcomeSchema = z.object({
  lease_s: z.number().positive(),
  gateways: z.array(z.string()).describe("The shards' URLs. With none, the service is the gateway."),
  info: gatewayInfoSchema,
  tool_refusal: z.string().nullable(),
});
export type Welcome = z.output<typeof welcomeSchema>;

const playSchema = z.object({
  kind: z.literal("play"),
  number: z.int(),
  job: z.object({
    task: anyObject,
    sampling: sessionStatusSchema.shape.sampling,
    limits: z.object({ turns: z.int(), tokens: z.int().nullable() }),
    metadata: anyObject,
  }),
  priority: z.number(),
  gateway: z.string().describe("The id of the one that holds the session"),
  session_id: z.string(),
});
export type PlayOrder = z.output<typeof playSchema>;

const orderSchema = z.discriminatedUnion("kind", [
  playSchema,
  z.object({ kind: z.literal("cancel"), number: z.int(), attempt }),
  z.object({ kind: z.literal("reap"), number: z.int(), owner: runner }),
  z.object({ kind: z.literal("learn"), number: z.int(), lessons: z.array(lessonSchema) }),
]);
export type Order = z.output<typeof orderSchema>;

export const renewalSchema = z.object({ runner, after: z.int().min(0).describe("The last order that it has had") });
export type Renewal = z.output<typeof renewalSchema>;

export const ordersSchema = z.object({ orders: z.array(orderSchema) });

export const reportSchema = z.object({
  runner,
  state: z.enum(["working", "draining", "gone"]),
  stages: z.array(z.object({ attempt, stage })),
  replies: z.array(z.object({ attempt, id: z.string() })).describe("The last that each agent has had"),
  reaps: z.array(z.object({ owner: runner, worked: z.boolean() })),
  lessons: z.array(lessonSchema),
});
export type Report = z.output<typeof reportSchema>;

const playedSchema = z.object({
  score: z.looseObject({ outcome, reward: z.number().nullable(), detail: z.string() }),
  warnings: sessionStatusSchema.shape.warnings,
  calls: sessionStatusSchema.shape.calls,
  agentResult: anyObject.nullable(),
  work: z
    .object({
      taskDigest: z.string(),
      graderDigest: z.string().optional(),
      outcome: z.enum(SCORED),
      changes: z.nullable(changesSchema),
    })
    .nullable(),
  logs: z.partialRecord(stage, z.string()),
  stageMs: z.partialRecord(stage, z.number()),
  refusal: z.string().optional(),
});
/** An attempt's result, but for its session, which the service closes. */
export type Played = z.output<typeof playedSchema>;

export const endingSchema = z.object({ runner, attempt, played: playedSchema });
export type Ending = z.output<typeof endingSchema>;

export const unplayed = (outcome: NullOutcome, detail: string): Played => ({
  score: { outcome, reward: null, detail },
  ...{ warnings: [], calls: {}, agentResult: null, work: null, logs: {}, stageMs: {} },
});
