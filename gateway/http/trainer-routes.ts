// The routes by which a trainer updates the weights, and changes the replicas.
import type { Hono, MiddlewareHandler } from "hono";
import { z } from "zod";
import { resumeSchema } from "../../common/api.js";
import { readJsonBody, validate } from "../../common/http/body.js";
import { ApiError } from "../../common/http/errors.js";
import type { Env } from "../../common/http/server.js";
import { httpUrlSchema } from "../../common/http/url.js";
import type { Engine } from "../engines/engine.js";
import { Pool, replicaStatusSchema } from "../engines/pool/pool.js";
import type { Weights } from "../policy/weights.js";

/** Each route answers with the state as it then stands. */
export function addWeightRoutes(
  app: Hono<Env>,
  admin: MiddlewareHandler<Env>,
  weights: Weights,
  hosted: boolean,
): void {
  const updatable: MiddlewareHandler<Env> = (_, next) => {
    if (hosted) throw new ApiError("invalid_request", "a hosted API has no weights to update");
    return next();
  };

  app.get("/weights", admin, (c) => c.json(weights.status));

  app.post("/weights/pause", admin, updatable, async (c) => {
    await weights.pause();
    return c.json(await weights.syncedStatus());
  });

  app.post("/weights/resume", admin, updatable, async (c) => {
    weights.resume(validate(resumeSchema, await readJsonBody(c.env.incoming)).version);
    return c.json(await weights.syncedStatus());
  });
}

export const newEngineSchema = z.strictObject({ url: httpUrlSchema });
export const engineListSchema = z.object({ engines: z.array(replicaStatusSchema) });

/** Lists, adds and removes replicas. Each route answers with the list as it then stands. */
export function addEngineRoutes(app: Hono<Env>, admin: MiddlewareHandler<Env>, engine: Engine | undefined): void {
  const pool = (): Pool => {
    if (engine instanceof Pool) return engine;
    throw new ApiError("not_found", "this gateway's engine has no replicas");
  };

  app.get("/engines", admin, (c) => c.json({ engines: pool().list() }));

  app.post("/engines", admin, async (c) => {
    const id = await pool().add(validate(newEngineSchema, await readJsonBody(c.env.incoming)).url);
    return c.json({ id, engines: pool().list() });
  });

  app.delete("/engines/:id{[0-9]+}", admin, async (c) => {
    await pool().remove(Number(c.req.param("id")));
    return c.json({ engines: pool().list() });
  });
}
