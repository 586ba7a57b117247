import { z } from "zod";
import { withDeadline } from "../../../common/async.js";
import { HttpError, isSuccess, type Reply } from "../../../common/http/client.js";
import { orDefault } from "../../../common/json.js";
import { jittered, retry, retryAfterMs } from "../../../common/retry.js";
import { timeoutSchema } from "../../task/fields.js";
import type { Endpoint } from "../endpoint.js";
import { defineGrader } from "../grader.js";
import { dataSchema, gradeFrom, verifierInputOf } from "../verifier-io.js";
import { notGiven, verifierNameSchema } from "../verifiers.js";

const MAX_EPISODE_MIB = 16;
const MAX_REPLY_MIB = 4;
const RESTS_MS = [250, 1000];
const LONGEST_RETRY_AFTER_MS = 60_000;

const schema = z.strictObject({
  kind: z.literal("http"),
  name: verifierNameSchema,
  data: dataSchema,
  timeout_s: orDefault(timeoutSchema, 300),
});

const mayPass = (error: unknown): boolean =>
  !(error instanceof HttpError) || error.status === 408 || error.status === 429 || error.status >= 500;

function postWithRetries(endpoint: Endpoint, body: string, signal: AbortSignal): Promise<Reply> {
  const post = async (): Promise<Reply> => {
    const reply = await endpoint.send({ body, maxBytes: MAX_REPLY_MIB * 2 ** 20, signal });
    if (isSuccess(reply.status)) return reply;
    const askedMs = Math.min(retryAfterMs(reply.headers["retry-after"]), LONGEST_RETRY_AFTER_MS);
    throw new HttpError(endpoint.fault(`answered ${reply.status}`, reply.text).message, reply.status, askedMs);
  };
  return retry(post, { restsMs: RESTS_MS.map(jittered), when: mayPass, signal });
}

function resultIn({ text, isCut }: Reply, endpoint: Endpoint): unknown {
  if (isCut) throw endpoint.fault(`answered with more than ${MAX_REPLY_MIB} MiB`);
  try {
    return JSON.parse(text, (_, value: unknown) => (typeof value === "string" ? endpoint.withoutKey(value) : value));
  } catch {
    throw endpoint.fault("did not answer with JSON", text);
  }
}

/** Posts the episode to the user's server, which answers with its reward. */
export const httpGrader = defineGrader({
  order: 5,
  schema,
  reads: "diff",
  usesService: true,
  check: ({ name }, { urls }) => (urls.has(name) ? null : notGiven(name, "--verifier-url", "URL")),
  async grade({ name, data, timeout_s: timeoutS }, job) {
    const endpoint = job.verifiers.urls.get(name);
    if (!endpoint) throw new Error(notGiven(name, "--verifier-url", "URL"));
    const input = await verifierInputOf(data, job);
    // The policy decides this size, so it must not be able to make the verifier fail by it.
    if (Buffer.byteLength(JSON.stringify([input.messages, input.diff])) > MAX_EPISODE_MIB * 2 ** 20)
      return { reward: 0, verdict: `the conversation and the diff take more than ${MAX_EPISODE_MIB} MiB`, log: "" };

    const answer = await withDeadline(timeoutS, job.cancel, (stop) =>
      postWithRetries(endpoint, JSON.stringify(input), stop).catch((error: unknown) => {
        throw stop.aborted ? endpoint.fault(`gave no grade in ${timeoutS} s`) : error;
      }),
    );
    return gradeFrom(resultIn(answer, endpoint), "the verifier");
  },
});
