// The routes of a gateway: those of a session, of a trainer, and of an agent in every dialect.
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Context, Hono, MiddlewareHandler } from "hono";
import {
  deliveredSchema,
  finalizeQuerySchema,
  type GatewayInfo,
  MAX_RECORDING_BYTES,
  recordingQuerySchema,
  replayQuerySchema,
  rewardBodySchema,
  type SessionHandle,
  sessionSpecSchema,
} from "../../common/api.js";
import { readBytes, readJsonBody, validate } from "../../common/http/body.js";
import { acceptedType, beginReply, JSON_TYPE } from "../../common/http/encodings.js";
import { ApiError } from "../../common/http/errors.js";
import { ResponseSink } from "../../common/http/reply-sink.js";
import { adminOnly, baseApp, type Env, hasKey, sameSecret, shuttingDown } from "../../common/http/server.js";
import { writeInSlices } from "../../common/http/slices.js";
import { findModelRoute, routeName } from "../dialects/routes.js";
import type { Engine } from "../engines/engine.js";
import type { Weights } from "../policy/weights.js";
import type { Sessions } from "../session/sessions.js";
import type { Differences } from "./differences.js";
import { answerModelCall, type CallOptions } from "./model-call.js";
import { addEngineRoutes, addWeightRoutes } from "./trainer-routes.js";

export interface AppOptions extends CallOptions {
  readonly info: GatewayInfo;
  readonly adminKey: string;
  readonly engine: Engine | undefined;
  readonly weights: Weights;
  readonly differences: Differences;
  /** `/health` fails. */
  isStopping(): boolean;
  /** New sessions and calls are refused. Episodes can still be closed. */
  isDraining(): boolean;
}

/** One object with the fields that each vendor's client looks for. Any name means the one model. */
function describeModel(id: string, { context_length: contextLength, supports_tools }: GatewayInfo): object {
  return {
    ...{ id, object: "model", created: 0, owned_by: "rollcage" },
    ...{ type: "model", display_name: id, created_at: new Date(0), max_input_tokens: contextLength },
    ...{ name: `models/${id}`, inputTokenLimit: contextLength },
    max_model_len: contextLength,
    supports_tools,
  };
}

async function send(c: Context<Env>, type: string, chunks: readonly Uint8Array[]): Promise<Response> {
  const out = beginReply(c.env.outgoing, type, chunks);
  await writeInSlices(out, chunks);
  out.end();
  return RESPONSE_ALREADY_SENT;
}

export function createApp(sessions: Sessions, options: AppOptions): Hono<Env> {
  const app = baseApp(options.isStopping, (path) => findModelRoute(path, undefined)?.dialect.errorBody);
  const admin = adminOnly(options.adminKey);
  const newWork: MiddlewareHandler<Env> = (_, next) => {
    if (options.isDraining()) throw shuttingDown();
    return next();
  };

  app.get("/info", admin, (c) => c.json(options.info));

  app.post("/sessions", admin, newWork, async (c) => {
    const spec = validate(sessionSpecSchema, await readJsonBody(c.env.incoming));
    const { id, rewardSecret } = sessions.create(spec, c.req.header("idempotency-key") ?? null);
    const root = `${new URL(c.req.url).origin}/sessions/${id}`;
    const handle: SessionHandle = {
      session_id: id,
      base_url: `${root}/v1`,
      reward_info_url: `${root}/reward_info?secret=${rewardSecret}`,
    };
    return c.json(handle);
  });

  app.get("/sessions/:id", admin, async (c) => send(c, JSON_TYPE, await sessions.status(c.req.param("id"))));

  app.get("/sessions/:id/conversation", admin, async (c) =>
    send(c, JSON_TYPE, await sessions.conversation(c.req.param("id"))),
  );

  app.get("/sessions/:id/recording", admin, async (c) => {
    const query = validate(recordingQuerySchema, c.req.query());
    return send(c, "application/octet-stream", await sessions.recording(c.req.param("id"), query));
  });

  app.post("/sessions/:id/replay", admin, async (c) => {
    const query = validate(replayQuerySchema, c.req.query());
    await sessions.replay(c.req.param("id"), await readBytes(c.env.incoming, MAX_RECORDING_BYTES), query);
    return c.json({ status: "ok" });
  });

  app.post("/sessions/:id/reward_info", async (c) => {
    const { id, rewardSecret } = sessions.find(c.req.param("id"));
    if (!hasKey(c, options.adminKey) && !sameSecret(c.req.query("secret"), rewardSecret))
      throw new ApiError("unauthorized", "a reward needs the session's reward_info_url or the admin key");
    sessions.setReward(id, validate(rewardBodySchema, await readJsonBody(c.env.incoming)).reward_info);
    return c.json({ status: "ok" });
  });

  app.post("/sessions/:id/delivered", admin, async (c) => {
    const { reply_ids: ids } = validate(deliveredSchema, await readJsonBody(c.env.incoming));
    sessions.open(c.req.param("id")).confirm(new Set(ids));
    return c.json({ status: "ok" });
  });

  app.post("/sessions/:id/finalize", admin, async (c) => {
    const type = acceptedType(c);
    const { bytes } = validate(finalizeQuerySchema, c.req.query());
    return send(c, type, await sessions.finalize(c.req.param("id"), { type, withBytes: bytes === "true" }));
  });

  app.post("/sessions/:id/end", admin, async (c) => c.json(await sessions.end(c.req.param("id"))));

  addWeightRoutes(app, admin, options.weights, options.engine === undefined);
  addEngineRoutes(app, admin, options.engine);

  app.post("/sessions/:id/*", newWork, async (c) => {
    const route = findModelRoute(c.req.path, c.req.query("alt"));
    if (!route) return c.notFound();
    const id = c.req.param("id");
    const header = (name: string): string | undefined => c.env.incoming.headers[name]?.toString();
    await sessions.admit(id, async () => {
      const body = await options.differences.readBody(id, c.env, () => sessions.open(id));
      await answerModelCall(
        sessions,
        { sessionId: id, route, header, body },
        new ResponseSink(c.env.outgoing),
        options,
      );
    });
    return RESPONSE_ALREADY_SENT;
  });

  app.get("/sessions/:id/*", (c) => {
    const [isModels, name] = routeName(c.req.path).match(/^models(?:\/(.+))?$/) ?? [];
    if (!isModels) return c.notFound();
    sessions.find(c.req.param("id"));
    const model = describeModel(name ?? "policy", options.info);
    return c.json(name ? model : { object: "list", data: [model], has_more: false, models: [model] });
  });
  return app;
}
