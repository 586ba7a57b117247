// What a user's verifier or module is given, and what it gives back.
import { z } from "zod";
import type { Conversation } from "../../common/api.js";
import { describeIssues } from "../../common/errors.js";
import { excessOf, inexactNumberIn, isRecord, orDefault } from "../../common/json.js";
import type { Task } from "../task/task.js";
import type { Grade, GradingJob } from "./grader.js";
import { lastReply } from "./reply.js";

const MAX_PARTS = 100;
const MAX_INFO_BYTES = 16 * 1024;
const MAX_VERDICT_CHARS = 500;
const MAX_LOG_CHARS = 1024 * 1024;

export interface VerifierInput extends Pick<Conversation, "messages" | "tools"> {
  readonly task: Pick<Task, "id" | "prompt" | "system">;
  readonly data: unknown;
  readonly reply: string;
  readonly diff: string | null;
}

/** A task's own data for its verifier. */
export const dataSchema = orDefault(
  z.unknown().superRefine((value, context) => {
    const problem = excessOf(value) ?? inexactNumberIn(value);
    if (problem) context.addIssue(problem);
  }),
  null,
);

export async function verifierInputOf(data: unknown, job: GradingJob): Promise<VerifierInput> {
  const { id, prompt, system } = job.task;
  const conversation = await job.conversation();
  const { messages, tools } = conversation;
  return {
    task: { id, prompt, system },
    data,
    messages,
    tools,
    reply: lastReply(conversation, job.outcome),
    diff: job.diff,
  };
}

const finite = z.number("must be a finite number");

export const partsSchema = z
  .record(z.string().min(1).max(200), finite)
  .refine((parts) => Object.keys(parts).length <= MAX_PARTS, `must have at most ${MAX_PARTS} entries`);

const resultSchema = z.object({
  reward: finite,
  parts: partsSchema.nullish(),
  verdict: z.string().nullish(),
  log: z.string().nullish(),
  info: z
    .record(z.string(), z.unknown())
    .refine(
      (info) => !excessOf(info) && Buffer.byteLength(JSON.stringify(info)) <= MAX_INFO_BYTES,
      `must be at most ${MAX_INFO_BYTES} bytes of JSON`,
    )
    .nullish(),
});

/** Throws unless the result is a number, or an object with a reward. `giver` is who gave it. */
export function gradeFrom(result: unknown, giver: string): Grade {
  const parsed = resultSchema.safeParse(isRecord(result) ? result : { reward: result });
  if (!parsed.success) {
    const reason = isRecord(result) && typeof result.verdict === "string" ? ` (${result.verdict})` : "";
    throw new Error(`${giver} gave no grade: ${describeIssues(parsed.error)}${reason.slice(0, MAX_VERDICT_CHARS)}`);
  }
  const { reward, parts, verdict, log, info } = parsed.data;
  return {
    reward,
    verdict: verdict?.slice(0, MAX_VERDICT_CHARS) || `${giver} gave ${reward}`,
    log: log?.slice(-MAX_LOG_CHARS) ?? "",
    ...(parts && { parts }),
    ...(info && { info }),
  };
}
