// The route by which a trainer gets the health figures of its groups, to log them.
import type { Hono, MiddlewareHandler } from "hono";
import { z } from "zod";
import { readJsonBody, validate } from "../../common/http/body.js";
import type { Env } from "../../common/http/server.js";
import { Thread, type WithValue } from "../../common/thread.js";
import { OUTCOMES } from "../../runner/task/outcome.js";

const MOST_GROUPS = 100_000;

export const healthQuerySchema = z.strictObject({
  ids: z.array(z.string()).min(1).max(MOST_GROUPS).describe("Of groups, acknowledged or not"),
});
export const healthSchema = z.object({
  figures: z.record(z.string(), z.number()).describe("Those of `rollcage report`. One that is not known is left out."),
});

type HealthThread = Thread<readonly string[], WithValue<Record<string, number>>>;

/** A chart would skip the steps at which an outcome did not come, and not show it fall to 0. */
const NO_OUTCOMES = Object.fromEntries(OUTCOMES.map((outcome) => [`outcomes/${outcome}`, 0]));

export const healthThread = (store: string): HealthThread =>
  new Thread("the health figures", "dist/src/report/health-worker.js", store);

export function addHealthRoute(app: Hono<Env>, admin: MiddlewareHandler<Env>, thread: HealthThread): void {
  app.post("/rollouts/health", admin, async (c) => {
    const { ids } = validate(healthQuerySchema, await readJsonBody(c.env.incoming));
    const { value } = await thread.askInTurn(ids);
    return c.json({ figures: { ...NO_OUTCOMES, ...value } });
  });
}
