import { createHash, timingSafeEqual } from "node:crypto";
import type { HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { type Context, Hono, type MiddlewareHandler } from "hono";
import { z } from "zod";
import { type GatewayInfo, rewardInfoSchema, type SessionHandle, sessionSpecSchema } from "../../src/shared/api.js";
import { messageOf } from "../../src/shared/errors.js";
import { chatCompletions } from "../dialects/chat.js";
import { GatewayError } from "../errors.js";
import type { Sessions } from "../session/sessions.js";
import { validate } from "../validate.js";
import { readJsonBody } from "./body.js";
import { errorReply } from "./errors.js";
import { answerModelCall, type CallOptions } from "./model-call.js";

export interface AppOptions extends CallOptions {
  readonly adminKey: string;
  readonly info: GatewayInfo;
  readonly supportsTools: boolean;
}

type Env = { Bindings: HttpBindings };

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

  // Some clients add the version to a base URL that already ends in it.
  for (const root of ["/sessions/:id/v1", "/sessions/:id/v1/v1"] as const) {
    app.post(`${root}/chat/completions`, async (c) => {
      const { id } = sessions.find(c.req.param("id"));
      const body = await readJsonBody(c.env.incoming);
      await answerModelCall(sessions.open(id), chatCompletions, body, c.env.outgoing, options);
      return RESPONSE_ALREADY_SENT;
    });

    app.get(`${root}/models`, (c) => {
      sessions.find(c.req.param("id"));
      const model = { id: "policy", object: "model", created: 0, owned_by: "rollcage" };
      const abilities = { max_model_len: options.info.context_length, supports_tools: options.supportsTools };
      return c.json({ object: "list", data: [{ ...model, ...abilities }] });
    });
  }

  const refuse = (error: unknown, c: Context<Env>): Response => {
    const { status, headers, body } = errorReply(error, chatCompletions);
    if (status >= 500) options.alarm(messageOf(error));
    return c.body(JSON.stringify(body), status, headers);
  };
  app.onError(refuse);
  app.notFound((c) => refuse(new GatewayError("not_found", `there is no route for ${c.req.method} ${c.req.path}`), c));
  return app;
}
