import type { Hono, MiddlewareHandler } from "hono";
import { resumeSchema } from "../../common/api.js";
import { readJsonBody, validate } from "../../common/http/body.js";
import { ApiError } from "../../common/http/errors.js";
import type { Env } from "../../common/http/server.js";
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
