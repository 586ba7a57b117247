import type { Hono, MiddlewareHandler } from "hono";
import { resumeSchema } from "../../common/api.js";
import { readJsonBody } from "../../common/http/body.js";
import { GatewayError } from "../../common/http/errors.js";
import { validate } from "../../common/http/validate.js";
import type { Weights } from "../policy/weights.js";
import type { Env } from "./model-routes.js";

/** Each route answers with the state as it then stands. */
export function addWeightRoutes(
  app: Hono<Env>,
  admin: MiddlewareHandler<Env>,
  weights: Weights,
  hosted: boolean,
): void {
  const updatable: MiddlewareHandler<Env> = (_, next) => {
    if (hosted) throw new GatewayError("invalid_request", "a hosted API has no weights to update");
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
