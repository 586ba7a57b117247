// A reply that fits a schema. The policy writes a draft freely, and only an answer that does not fit is sampled again.
import { TRUNCATED_CALL } from "../../model/families/reading.js";
import type { OutputFormat } from "../../turn/types.js";
import { type ReplyJob, readerFor, type SampledReply, sampleFreely } from "../reply-sampler.js";
import { readAnswer, unmetFormat } from "./check.js";
import { Refitting } from "./refitting.js";

/** After this many weight updates during one answer, a pause waits for it. */
const UPDATES_GIVEN_WAY_TO = 2;
/** How far after its reasoning a format can begin its answer. */
const MAX_HEADER_TOKENS = 32;

/** A token limit ended it in its reasoning, or in a call. */
const isCutEarly = ({ reply, warnings }: SampledReply): boolean =>
  reply.finishReason === "length" &&
  (reply.content.trim() === "" || warnings.some(({ code }) => code === TRUNCATED_CALL.code));

/**
 * How many of the draft's tokens come before its answer: the fewest, from the end of its reasoning on, after which the
 * family reads text. So whether a token is kept never depends on that token. Null if there is no such place.
 */
async function answerStart(job: ReplyJob, { sampled, reply }: SampledReply): Promise<number | null> {
  if (reply.endedInReasoning || job.prompt.forcedIds.length > 0) return null;
  const probe = await job.model.tokenizer.encode("{}");
  const last = Math.min(reply.reasoningTokens + MAX_HEADER_TOKENS, sampled.ids.length - 1);
  for (let count = reply.reasoningTokens; count <= last; count++) {
    const read = { text: "", reasoning: "" };
    const reader = readerFor(job, [], ({ type, text }) => {
      read[type] += text;
    });
    for (const id of [...sampled.ids.subarray(0, count), ...probe]) reader.push(id);
    if (read.text.trim() === "{}" && read.reasoning === reply.reasoning) return count;
  }
  return null;
}

async function fitted(job: ReplyJob, format: OutputFormat, draft: SampledReply): Promise<SampledReply> {
  const { toolCalls, content: text } = draft.reply;
  if (toolCalls.some(({ name }) => job.turn.call.allowedTools?.includes(name) ?? true)) return draft;
  const { content, problem } =
    toolCalls.length > 0 ? { content: text, problem: "its calls are not allowed" } : await readAnswer(text, format);
  // Where a call is bare JSON, an answer can look like a bad one.
  if (!problem)
    return {
      ...draft,
      reply: { ...draft.reply, content },
      warnings: draft.warnings.filter(({ code }) => code === "version_mismatch"),
    };
  if (isCutEarly(draft)) return draft;
  const kept = await answerStart(job, draft);
  if (kept === null) return { ...draft, warnings: [...draft.warnings, unmetFormat(problem)] };
  const waitedForFrom = job.turn.updates.weights.status.resumes + UPDATES_GIVEN_WAY_TO;
  return new Refitting(job, format, { draft, kept, waitedForFrom }).reply(problem);
}

/** Reasoning is streamed as it comes. Text waits until it is known to stand. */
export async function sampleFitted(job: ReplyJob, format: OutputFormat): Promise<SampledReply> {
  const { stream } = job;
  const draft = await sampleFreely(job, (delta) => delta.type === "reasoning" && stream.write(delta));
  const result = await fitted(job, format, draft);
  const { reasoning, content } = result.reply;
  // A try with no grammar can reason where the draft did not.
  const more = reasoning.slice(draft.reply.reasoning.length);
  if (more) stream.write({ type: "reasoning", text: more });
  if (content) stream.write({ type: "text", text: content });
  return result;
}
