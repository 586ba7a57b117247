// The route by which a trainer stores what `rollcage.check_logprobs` found.
import type { Hono, MiddlewareHandler } from "hono";
import { z } from "zod";
import { versionSchema } from "../../common/api.js";
import { readJsonBody, validate } from "../../common/http/body.js";
import { ApiError } from "../../common/http/errors.js";
import type { Env } from "../../common/http/server.js";
import { log } from "../../common/log.js";
import type { LogprobChecks } from "../../runner/ledger/logprob-checks.js";

const MOST_PARTS = 10_000;

const name = z.string().min(1).max(1000);
// No two logprobs are further apart, and sums of such gaps stay finite.
const gap = z.number().min(-1e9).max(1e9);

const partSchema = z.strictObject({
  version: versionSchema.nullable(),
  replica: name.nullable(),
  present: z.boolean().describe("The trainer held the weights that sampled these tokens"),
  tokens: z.int().min(0),
  mean: gap.min(0).describe("Of the absolute gap"),
  largest: gap.min(0),
  bias: gap.describe("The mean of the trainer's logprob less the recorded one"),
});

export const logprobCheckSchema = z.strictObject({
  id: name.describe("Yours to choose. Posting it again changes nothing."),
  episode_id: name
    .nullable()
    .default(null)
    .describe("Of any row that was checked, to find the run. The default is the latest run for training."),
  version: versionSchema.nullable().default(null).describe("The trainer's"),
  parts: z.array(partSchema).max(MOST_PARTS).describe("One for each version and replica that sampled"),
  fault: z
    .strictObject({ cause: name, message: z.string().max(10_000) })
    .nullable()
    .default(null),
});

/** `checks` throws while there is no service. */
export function addLogprobCheckRoute(app: Hono<Env>, admin: MiddlewareHandler<Env>, checks: () => LogprobChecks): void {
  app.post("/rollouts/logprob_checks", admin, async (c) => {
    const { id, episode_id: episodeId, ...check } = validate(logprobCheckSchema, await readJsonBody(c.env.incoming));
    if (!checks().add(id, episodeId, check)) {
      const missing = episodeId === null ? "for training" : JSON.stringify(episodeId);
      throw new ApiError("not_found", `this server has run no episode ${missing}`);
    }
    if (check.fault) log.alarm(`A trainer's check of logprobs failed: ${check.fault.message}`);
    return c.json({ status: "ok" });
  });
}
