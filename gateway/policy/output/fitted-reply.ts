// A reply that fits a schema. The policy writes a draft freely, and only an answer that does not fit is sampled again.
import { ApiError } from "../../../common/http/errors.js";
import { TRUNCATED_CALL } from "../../model/families/tagged.js";
import type { OutputFormat, Warning } from "../../turn/types.js";
import { type ReplyJob, readerFor, type SampledReply, sampleFreely } from "../reply-sampler.js";
import { type AnswerPlace, AnswerSample } from "./answer-sample.js";
import { readAnswer, unmetFormat } from "./check.js";

/** After the draft. Grammars cover only part of JSON Schema, and some engines have none. */
const MAX_TRIES = 3;
/** After this many weight updates during one answer, a pause waits for it. */
const UPDATES_GIVEN_WAY_TO = 2;
/** By aborts and outages, which cannot be made to wait. */
const MAX_INTERRUPTIONS = 8;
/** How far after its reasoning a format can begin its answer. */
const MAX_HEADER_TOKENS = 32;

/** Any grammar holds at least the first character to these. */
const OPENS_JSON = /^\s*[{["\-\dtfn]/;
const OPENS_ANSWER = /^\s*(```(json)?\s*)?[{["]/i;

const GRAMMAR_REFUSED: Warning = {
  code: "grammar_refused",
  detail: "the engine has no grammar for a schema, so the answer was sampled again without one",
};

const NO_GRAMMAR =
  "the engine failed: it was given a JSON Schema and applied no grammar; it may be too old, or have a reasoning parser that waits for reasoning to end";

const resampled = (problem: string): Warning => ({
  code: "output_resampled",
  detail: `an answer was dropped and sampled again: ${problem}`,
});

const withContent = (sampled: SampledReply, content: string): SampledReply => ({
  ...sampled,
  reply: { ...sampled.reply, content },
});

/** A token limit ended it in its reasoning, or in a call. */
const isCutEarly = ({ reply, warnings }: SampledReply): boolean =>
  reply.finishReason === "length" &&
  (reply.content.trim() === "" || warnings.some(({ code }) => code === TRUNCATED_CALL.code));

const isCutInAnswer = ({ reply }: SampledReply): boolean =>
  reply.finishReason === "length" && OPENS_ANSWER.test(reply.content);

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

/** The schema, and then one with no patterns or formats. An engine refuses a whole schema for one that it cannot compile. */
function loosenings(schema: OutputFormat["schema"]): OutputFormat["schema"][] {
  const loose = JSON.stringify(schema, (key, value) =>
    (key === "pattern" || key === "format") && typeof value === "string" ? undefined : value,
  );
  return loose === JSON.stringify(schema) ? [schema] : [schema, JSON.parse(loose)];
}

/** The tries at one draft's answer, and what they cost. */
class Refitting {
  private readonly tokens = { constrained: 0, unfit: 0, interrupted: 0 };
  private readonly warnings: Warning[];
  /** The first that the engine takes is its grammar. */
  private readonly schemas: OutputFormat["schema"][];
  private overrun: number;

  constructor(
    private readonly job: ReplyJob,
    private readonly format: OutputFormat,
    private readonly place: AnswerPlace,
  ) {
    this.schemas = job.engine.takesSchema ? loosenings(format.schema) : [];
    this.warnings = [...place.draft.warnings];
    this.overrun = place.draft.overrun;
  }

  private get schema(): OutputFormat["schema"] | undefined {
    return this.schemas[0];
  }

  /** The first try that fits, or else the draft after all. */
  async reply(draftProblem: string): Promise<SampledReply> {
    const { draft, kept } = this.place;
    const answer = await this.firstThatFits();
    if (answer) {
      this.tokens.unfit += draft.sampled.ids.length - kept;
      if (this.schema) this.tokens.constrained = answer.sampled.ids.length - kept;
    }
    if (answer) this.warnings.push(resampled(draftProblem));
    else if (!isCutInAnswer(draft)) this.warnings.push(unmetFormat(draftProblem));
    const result = answer ?? draft;
    return {
      ...result,
      reply: { ...result.reply, refit: this.tokens },
      overrun: this.overrun,
      warnings: this.warnings,
    };
  }

  private async firstThatFits(): Promise<SampledReply | null> {
    const isGreedy = this.job.turn.sampling.temperature === 0;
    let wasIgnored = false;
    // Greedy sampling would only repeat itself.
    for (let tries = 0; tries < (isGreedy ? Number(Boolean(this.schema)) : MAX_TRIES); tries++) {
      const { answer, sample } = await this.wholeTry();
      // The session's budget is spent.
      if (sample.added === 0) break;
      const { content: text, finishReason, stopSequence } = answer.reply;
      const { content, problem } = await readAnswer(text, this.format);
      if (!problem && !sample.givenUp) return withContent(answer, content);
      const isCut = finishReason === "length" && !sample.givenUp;
      if (isCut && isCutInAnswer(this.place.draft)) {
        // The answer is too long, and of two length stops the policy's own can be trained.
        this.tokens.unfit += sample.added;
        break;
      }
      if (this.schema && !sample.givenUp && stopSequence === null) {
        if (isCut && (OPENS_JSON.test(text) || text.trim() === "")) return answer;
        wasIgnored ||= !OPENS_JSON.test(text);
      }
      this.tokens.unfit += sample.added;
    }
    if (wasIgnored) throw new ApiError("engine_failed", NO_GRAMMAR);
    return null;
  }

  /** One that nothing but the policy and its limits has ended. */
  private async wholeTry(): Promise<{ answer: SampledReply; sample: AnswerSample }> {
    for (let broken = 0; broken < MAX_INTERRUPTIONS; broken++) {
      const sample = new AnswerSample(this.job, this.place, this.schema);
      const answer = await sample.run();
      this.overrun += answer.overrun;
      if (sample.givenUp === "refused") {
        this.schemas.shift();
        if (!this.schema) this.warnings.push(GRAMMAR_REFUSED);
      } else if (sample.givenUp !== "interrupted") return { answer, sample };
      this.job.reservation.giveBack(sample.added);
      this.tokens.interrupted += sample.added;
    }
    throw new ApiError("engine_failed", `the engine failed: it broke one answer off ${MAX_INTERRUPTIONS} times`);
  }
}

async function fitted(job: ReplyJob, format: OutputFormat, draft: SampledReply): Promise<SampledReply> {
  const { toolCalls, content: text } = draft.reply;
  if (toolCalls.some(({ name }) => job.turn.call.allowedTools?.includes(name) ?? true)) return draft;
  const { content, problem } =
    toolCalls.length > 0 ? { content: text, problem: "its calls are not allowed" } : await readAnswer(text, format);
  // Where a call is bare JSON, an answer can look like a bad one.
  if (!problem) return { ...withContent(draft, content), warnings: [] };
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
