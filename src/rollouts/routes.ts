import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Context, Hono, MiddlewareHandler } from "hono";
import type { z } from "zod";
import { readJsonBody, validate } from "../../common/http/body.js";
import { acceptedType, beginReply } from "../../common/http/encodings.js";
import type { Env } from "../../common/http/server.js";
import { acknowledgementSchema, cancellationSchema, drawRequestSchema, querySchema, submissionSchema } from "./api.js";
import { endingSchema, openingSchema, renewalSchema } from "./outside-api.js";
import type { RolloutService } from "./service.js";

const bodyOf = async <T>(c: Context<Env>, schema: z.ZodType<T>): Promise<T> =>
  validate(schema, await readJsonBody(c.env.incoming));

const originOf = (c: Context<Env>): string => new URL(c.req.url).origin;

/** Each throws while there is none. */
export interface Services {
  /** Of a server that has an agent. */
  service(): RolloutService;
  /** That, or else one that only delivers the groups of agents that run elsewhere. */
  anyService(): RolloutService;
}

export function addRolloutRoutes(
  app: Hono<Env>,
  admin: MiddlewareHandler<Env>,
  { service, anyService }: Services,
): void {
  app.get("/rollouts", admin, (c) => c.json(service().status()));

  app.post("/rollouts", admin, async (c) =>
    c.json(await service().submit(await bodyOf(c, submissionSchema), c.req.raw.signal)),
  );

  app.post("/rollouts/draws", admin, async (c) => c.json(await service().draw(await bodyOf(c, drawRequestSchema))));

  app.post("/rollouts/sessions", admin, async (c) => {
    const opening = await bodyOf(c, openingSchema);
    return c.json(await anyService().outside.open(opening, originOf(c)));
  });

  app.post("/rollouts/sessions/renew", admin, async (c) =>
    c.json(anyService().outside.renew((await bodyOf(c, renewalSchema)).id, originOf(c))),
  );

  app.post("/rollouts/sessions/end", admin, async (c) =>
    c.json(await anyService().outside.end(await bodyOf(c, endingSchema), originOf(c))),
  );

  app.post("/rollouts/receive", admin, async (c) => {
    const type = acceptedType(c);
    const rollouts = anyService();
    const pieces = await rollouts.receive(await bodyOf(c, querySchema), type, c.req.raw.signal);
    await rollouts.send(beginReply(c.env.outgoing, type, pieces), pieces);
    return RESPONSE_ALREADY_SENT;
  });

  app.post("/rollouts/acknowledge", admin, async (c) =>
    c.json({ groups: await anyService().acknowledge((await bodyOf(c, acknowledgementSchema)).ids) }),
  );

  app.post("/rollouts/leave_behind", admin, async (c) => {
    await service().leaveShardsBehind();
    return c.json({ status: "ok" });
  });

  app.post("/rollouts/cancel", admin, async (c) => {
    const which = await bodyOf(c, cancellationSchema);
    if ("draw" in which) return c.json({ groups: await service().cancelDraw(which.draw) });
    if ("all" in which && which.forget_rewards) anyService().forgetRewards();
    return c.json({ groups: await anyService().cancel("ids" in which ? which.ids : "all") });
  });
}
