import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Context, Hono, MiddlewareHandler } from "hono";
import type { z } from "zod";
import { readJsonBody, validate } from "../../common/http/body.js";
import { acceptedType, beginReply } from "../../common/http/encodings.js";
import type { Env } from "../../common/http/server.js";
import { acknowledgementSchema, cancellationSchema, drawRequestSchema, querySchema, submissionSchema } from "./api.js";
import type { RolloutService } from "./service.js";

const bodyOf = async <T>(c: Context<Env>, schema: z.ZodType<T>): Promise<T> =>
  validate(schema, await readJsonBody(c.env.incoming));

/** `service` throws while there is none. */
export function addRolloutRoutes(app: Hono<Env>, admin: MiddlewareHandler<Env>, service: () => RolloutService): void {
  app.get("/rollouts", admin, (c) => c.json(service().status()));

  app.post("/rollouts", admin, async (c) =>
    c.json(await service().submit(await bodyOf(c, submissionSchema), c.req.raw.signal)),
  );

  app.post("/rollouts/draws", admin, async (c) => c.json(await service().draw(await bodyOf(c, drawRequestSchema))));

  app.post("/rollouts/receive", admin, async (c) => {
    const type = acceptedType(c);
    const rollouts = service();
    const pieces = await rollouts.receive(await bodyOf(c, querySchema), type, c.req.raw.signal);
    await rollouts.send(beginReply(c.env.outgoing, type, pieces), pieces);
    return RESPONSE_ALREADY_SENT;
  });

  app.post("/rollouts/acknowledge", admin, async (c) =>
    c.json({ groups: await service().acknowledge((await bodyOf(c, acknowledgementSchema)).ids) }),
  );

  app.post("/rollouts/leave_behind", admin, async (c) => {
    await service().leaveShardsBehind();
    return c.json({ status: "ok" });
  });

  app.post("/rollouts/cancel", admin, async (c) => {
    const which = await bodyOf(c, cancellationSchema);
    if ("draw" in which) return c.json({ groups: await service().cancelDraw(which.draw) });
    return c.json({ groups: await service().cancel("ids" in which ? which.ids : "all") });
  });
}
