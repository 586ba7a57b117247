// The admin API as an OpenAPI document, made from the schemas that the routes use.
import { z } from "zod";
import * as api from "../../common/api.js";
import { readPackage } from "../../common/files.js";
import { MSGPACK_TYPE } from "../../common/http/encodings.js";
import { engineListSchema, newEngineSchema } from "../../gateway/http/trainer-routes.js";
import * as fleet from "../../runner/fleet/protocol.js";
import * as rollouts from "../rollouts/api.js";
import { healthQuerySchema, healthSchema } from "../rollouts/health.js";
import { logprobCheckSchema } from "../rollouts/logprob-checks.js";
import * as outside from "../rollouts/outside-api.js";

interface Operation {
  readonly name: string;
  readonly summary: string;
  readonly body?: z.ZodType;
  readonly query?: z.ZodObject;
  /** A string is sent as plain text. */
  readonly reply: z.ZodType;
  /** `Accept` can ask for it as MessagePack. */
  readonly hasBinary?: boolean;
  /** The schemes that let a caller in. The default is the admin key. */
  readonly security?: readonly string[];
}

const okSchema = z.object({ status: z.literal("ok") });
const OPAQUE = z.file();
const errorSchema = z.object({ error: z.object({ code: z.string(), message: z.string() }) });

/** A test holds this list to the routes that are served. */
const OPERATIONS: Record<`${"GET" | "POST" | "DELETE"} /${string}`, Operation> = {
  "GET /health": {
    name: "health",
    summary: "200 when ready, 503 during start-up or a drain",
    reply: okSchema,
    security: [],
  },
  "GET /metrics": { name: "metrics", summary: "Metrics in the text format of Prometheus", reply: z.string() },
  "GET /info": { name: "info", summary: "The model that the gateway serves", reply: api.gatewayInfoSchema },
  "POST /sessions": {
    name: "createSession",
    summary: "Open a session. An Idempotency-Key header makes it safe to repeat.",
    body: api.sessionSpecSchema,
    reply: api.sessionHandleSchema,
  },
  "GET /sessions/{id}": {
    name: "sessionStatus",
    summary: "A session's state, usage and faults",
    reply: api.sessionStatusSchema,
  },
  "GET /sessions/{id}/conversation": {
    name: "sessionConversation",
    summary: "A session's main conversation so far, for a grader",
    reply: api.conversationSchema,
  },
  "GET /sessions/{id}/recording": {
    name: "sessionRecording",
    summary: "A session's turns, for another session to replay. Only a gateway of the same release reads them.",
    query: api.recordingQuerySchema,
    reply: OPAQUE,
  },
  "POST /sessions/{id}/replay": {
    name: "replay",
    summary: "Have a new session answer its calls from a recording. 409 if the two do not fit.",
    query: api.replayQuerySchema,
    body: OPAQUE,
    reply: okSchema,
  },
  "POST /sessions/{id}/reward_info": {
    name: "setReward",
    summary: "Set a session's reward. The last post wins.",
    body: api.rewardBodySchema,
    reply: okSchema,
    security: ["adminKey", "rewardSecret"],
  },
  "POST /sessions/{id}/delivered": {
    name: "confirmDelivered",
    summary: "Say which replies reached the agent, by their x-rollcage-reply headers. 409 if the store lacks one.",
    body: api.deliveredSchema,
    reply: okSchema,
  },
  "POST /sessions/{id}/finalize": {
    name: "finalize",
    summary: "End a session, and get its rows",
    query: api.finalizeQuerySchema,
    reply: api.sessionResultSchema,
    hasBinary: true,
  },
  "POST /sessions/{id}/end": {
    name: "end",
    summary: "Finalize a session without getting its rows",
    reply: api.sessionOutlineSchema,
  },
  "GET /weights": {
    name: "weights",
    summary: "The version, and whether the gateway is paused",
    reply: api.weightsStatusSchema,
  },
  "POST /weights/pause": {
    name: "pause",
    summary: "Interrupt generations. It returns once none is running.",
    reply: api.weightsStatusSchema,
  },
  "POST /weights/resume": {
    name: "resume",
    summary: "Announce a version, and go on",
    body: api.resumeSchema,
    reply: api.weightsStatusSchema,
  },
  "GET /engines": { name: "listEngines", summary: "The engine's replicas", reply: engineListSchema },
  "POST /engines": {
    name: "addEngine",
    summary: "Add a replica",
    body: newEngineSchema,
    reply: engineListSchema.extend({ id: z.int() }),
  },
  "DELETE /engines/{id}": {
    name: "removeEngine",
    summary: "Remove a replica, once its calls have ended",
    reply: engineListSchema,
  },
  "GET /rollouts": {
    name: "rolloutStatus",
    summary: "The service's settings, and its groups by state",
    reply: rollouts.serviceStatusSchema,
  },
  "POST /rollouts": {
    name: "submit",
    summary: "Submit a group. 429 when the queue is full.",
    body: rollouts.submissionSchema,
    reply: rollouts.groupStateSchema,
  },
  "POST /rollouts/draws": {
    name: "draw",
    summary: "Have tasks drawn until so many groups have a signal. Receive those with `draw`.",
    body: rollouts.drawRequestSchema,
    reply: rollouts.drawStateSchema,
  },
  "POST /rollouts/sessions": {
    name: "openOutsideSession",
    summary: "Open a session of a group, for an agent that runs elsewhere. 409 if it does not fit the group.",
    body: outside.openingSchema,
    reply: outside.outsideSessionSchema,
  },
  "POST /rollouts/sessions/renew": {
    name: "renewOutsideSession",
    summary: "Say that its harness is alive, and so begin its lease again",
    body: outside.renewalSchema,
    reply: outside.outsideSessionSchema,
  },
  "POST /rollouts/sessions/end": {
    name: "endOutsideSession",
    summary: "End it, with a reward or none. The first ending stands.",
    body: outside.endingSchema,
    reply: outside.outsideSessionSchema,
  },
  "POST /rollouts/receive": {
    name: "receive",
    summary: "Get finished groups that are not acknowledged",
    body: rollouts.querySchema,
    reply: rollouts.deliverySchema,
    hasBinary: true,
  },
  "POST /rollouts/acknowledge": {
    name: "acknowledge",
    summary: "Say that received groups need not come again",
    body: rollouts.acknowledgementSchema,
    reply: rollouts.groupStatesSchema,
  },
  "POST /rollouts/cancel": {
    name: "cancel",
    summary: "Drop groups. It returns once their sandboxes have ended.",
    body: rollouts.cancellationSchema,
    reply: rollouts.groupStatesSchema,
  },
  "POST /rollouts/logprob_checks": {
    name: "storeLogprobCheck",
    summary: "Store how far a trainer's logprobs are from the recorded ones, for the report and the viewer",
    body: logprobCheckSchema,
    reply: okSchema,
  },
  "POST /rollouts/health": {
    name: "getGroupsHealth",
    summary: "The health figures of some groups, and of those that their draws dropped, for a trainer's logger",
    body: healthQuerySchema,
    reply: healthSchema,
  },
  "POST /rollouts/leave_behind": {
    name: "leaveBehind",
    summary: "Before an update, stop using every shard that is not paused, until it is resumed with a later one",
    reply: okSchema,
  },
  "POST /runners/join": {
    name: "joinAsRunner",
    summary: "For `rollcage runner` of the same release: take a lease. 409 if its settings are not the service's.",
    body: fleet.joiningSchema,
    reply: fleet.welcomeSchema,
  },
  "POST /runners/renew": {
    name: "renewRunner",
    summary: "Renew a runner's lease, and wait for its orders. Here and below, 404 once the lease has ended.",
    body: fleet.renewalSchema,
    reply: fleet.ordersSchema,
  },
  "POST /runners/report": {
    name: "reportAsRunner",
    summary: "Say how a runner's attempts are getting on, or that it drains or has gone",
    body: fleet.reportSchema,
    reply: okSchema,
  },
  "POST /runners/end": {
    name: "endLeasedAttempt",
    summary: "Give an attempt's result. The first stands.",
    body: fleet.endingSchema,
    reply: okSchema,
  },
};

function contentOf(schema: z.ZodType, io: "input" | "output"): object {
  if (schema === OPAQUE) return { "application/octet-stream": {} };
  const { $schema: _implied, ...json } = z.toJSONSchema(schema, {
    io,
    override({ jsonSchema }) {
      // Replies gain fields with time, and generated clients must not refuse them.
      if (io === "output" && jsonSchema.additionalProperties === false) delete jsonSchema.additionalProperties;
      if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
      if (jsonSchema.minimum === Number.MIN_SAFE_INTEGER) delete jsonSchema.minimum;
    },
  });
  return { [json.type === "string" ? "text/plain" : "application/json"]: { schema: json } };
}

const BINARY = {
  [MSGPACK_TYPE]: {
    schema: {
      description: "The values of the JSON form. What that has as base64 is extension type 1, with the bytes.",
    },
  },
};

function describe(route: string, operation: Operation): object {
  const { name, summary, body, query, reply, hasBinary, security = ["adminKey"] } = operation;
  const inQuery = Object.entries((query && z.toJSONSchema(query).properties) ?? {});
  const parameters = [
    ...(route.includes("{id}") ? [{ name: "id", in: "path", required: true, schema: { type: "string" } }] : []),
    ...inQuery.map(([key, schema]) => ({ name: key, in: "query", schema })),
  ];
  return {
    operationId: name,
    summary,
    security: security.map((scheme) => ({ [scheme]: [] })),
    ...(parameters.length > 0 && { parameters }),
    ...(body && { requestBody: { required: true, content: contentOf(body, "input") } }),
    responses: {
      200: { description: "Done", content: { ...contentOf(reply, "output"), ...(hasBinary && BINARY) } },
      default: { $ref: "#/components/responses/Refusal" },
    },
  };
}

export function openApiDocument(): object {
  const paths: Record<string, object> = {};
  for (const [route, operation] of Object.entries(OPERATIONS)) {
    const [method = "", path = ""] = route.split(" ");
    paths[path] = { ...paths[path], [method.toLowerCase()]: describe(route, operation) };
  }
  const { version } = readPackage();
  const description = "The routes for trainers and runners. Agents call their own vendors' routes under a base_url.";
  return {
    openapi: "3.1.0",
    info: { title: "Rollcage", version, description },
    paths,
    components: {
      securitySchemes: {
        adminKey: { type: "http", scheme: "bearer" },
        rewardSecret: { type: "apiKey", in: "query", name: "secret" },
      },
      responses: { Refusal: { description: "Programs branch on the code", content: contentOf(errorSchema, "output") } },
    },
  };
}
