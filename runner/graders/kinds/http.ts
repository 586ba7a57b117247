import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { withDeadline } from "../../../common/async.js";
import { orDefault } from "../../../common/json.js";
import { timeoutSchema } from "../../task/fields.js";
import type { Answer, Endpoint } from "../endpoint.js";
import { defineGrader } from "../grader.js";
import { dataSchema, gradeFrom, verifierInputOf } from "../verifier-io.js";
import { notGiven, verifierNameSchema } from "../verifiers.js";

const MAX_EPISODE_MIB = 16;
const MAX_REPLY_MIB = 4;
const RETRY_AFTER_MS = [250, 1000];

const schema = z.strictObject({
  kind: z.literal("http"),
  name: verifierNameSchema,
  data: dataSchema,
  timeout_s: orDefault(timeoutSchema, 300),
});

const mayPass = (status: number): boolean => status === 408 || status === 429 || status >= 500;

async function postWithRetries(endpoint: Endpoint, body: string, signal: AbortSignal): Promise<Answer> {
  const post = (): Promise<Answer> => endpoint.send({ body, maxBytes: MAX_REPLY_MIB * 2 ** 20, signal });
  for (const backOffMs of RETRY_AFTER_MS) {
    const answer = await post().catch(() => null);
    if (answer && !mayPass(answer.status)) return answer;
    const askedS = Math.min(Number(answer?.headers["retry-after"]) || 0, 60);
    // Spread out, so that episodes which failed together do not return together.
    await sleep(Math.max(askedS * 1000, 0) + backOffMs * (0.5 + Math.random()), null, { signal });
  }
  return post();
}

function resultIn({ status, text, isCut }: Answer, endpoint: Endpoint): unknown {
  if (status < 200 || status > 299) throw endpoint.fault(`answered ${status}`, text);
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
