import { createHash, timingSafeEqual } from "node:crypto";
import { type Context, Hono, type MiddlewareHandler } from "hono";
import { z } from "zod";
import { rewardInfoSchema, type SessionHandle, sessionSpecSchema } from "../../src/shared/api.js";
import { messageOf } from "../../src/shared/errors.js";
import { chatCompletions } from "../dialects/chat/chat.js";
import { findModelRoute } from "../dialects/routes.js";
import type { Engine } from "../engines/engine.js";
import { GatewayError } from "../errors.js";
import type { Sessions } from "../session/sessions.js";
import { validate } from "../validate.js";
import { readJsonBody } from "./body.js";
import { addEngineRoutes } from "./engine-routes.js";
import { errorReply } from "./errors.js";
import { addModelRoutes, type Env, type ModelRouteOptions } from "./model-routes.js";

export interface AppOptions extends ModelRouteOptions {
  readonly adminKey: string;
  readonly engine: Engine | undefined;
}

const rewardBodySchema = z.object({ reward_info: rewardInfoSchema });

function sameSecret(given: string | undefined, expected: string): boolean {
  const hash = (text: string): Buffer => createHash("sha256").update(text).digest();
  return given !== undefined && timingSafeEqual(hash(given), hash(expected));
}

export function createApp(sessions: Sessions, options: AppOptions): Hono<Env> {
  const app = new Hono<Env>();
  const isAdmin = (c: Context<Env>): boolean =>
    sameSecret(c.req.header("authorization")?.match(/^Bearer +(.*)$/i)?.[1], options.adminKey);
  const admin: MiddlewareHandler<Env> = (c, next) => {
    if (!isAdmin(c)) throw new GatewayError("unauthorized", "this route needs the admin key, as Authorization: Bearer");
    return next();
  };

  app.get("/health", (c) => c.json({ status: "ok" }));
  app.get("/info", admin, (c) => c.json(options.info));

  app.post("/sessions", admin, async (c) => {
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

  app.get("/sessions/:id", admin, (c) => c.json(sessions.status(c.req.param("id"))));

  app.post("/sessions/:id/reward_info", async (c) => {
    const { id, rewardSecret } = sessions.find(c.req.param("id"));
    if (!isAdmin(c) && !sameSecret(c.req.query("secret"), rewardSecret))
      throw new GatewayError("unauthorized", "a reward needs the session's reward_info_url or the admin key");
    sessions.setReward(id, validate(rewardBodySchema, await readJsonBody(c.env.incoming)).reward_info);
    return c.json({ status: "ok" });
  });

  app.post("/sessions/:id/finalize", admin, async (c) => c.json(await sessions.finalize(c.req.param("id"))));

  addEngineRoutes(app, admin, options.engine);
  addModelRoutes(app, sessions, options);

  const refuse = (error: unknown, c: Context<Env>): Response => {
    const dialect = findModelRoute(c.req.path, undefined)?.dialect ?? chatCompletions;
    const { status, headers, body } = errorReply(error, dialect);
    if (status >= 500) options.alarm(messageOf(error));
    return c.body(JSON.stringify(body), status, headers);
  };
  app.onError(refuse);
  app.notFound((c) => refuse(new GatewayError("not_found", `there is no route for ${c.req.method} ${c.req.path}`), c));
  return app;
}
