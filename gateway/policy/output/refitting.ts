// The tries at an answer after a draft that did not fit, and what they cost.
import { ApiError } from "../../../common/http/errors.js";
import type { OutputFormat, Warning } from "../../turn/types.js";
import type { ReplyJob, SampledReply } from "../reply-sampler.js";
import { type AnswerPlace, AnswerSample } from "./answer-sample.js";
import { readAnswer, unmetFormat } from "./check.js";

type Schema = OutputFormat["schema"];

/** After the draft. Grammars cover only part of JSON Schema, and some engines have none. */
const MAX_TRIES = 3;
/** By aborts and outages, which cannot be made to wait. */
const MAX_INTERRUPTIONS = 8;
/** Grammars spell a bound out, and llama.cpp gives up on a large one. */
const MAX_BOUND = 1000;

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

/** The schema, and then one without the parts for which engines refuse a whole schema, or silently drop it. */
function loosenings(schema: Schema): Schema[] {
  const isHard = (key: string, value: unknown): boolean =>
    typeof value === "string"
      ? /^(pattern|format)$/.test(key)
      : /^max(Length|Items)$/.test(key) && Number(value) > MAX_BOUND;
  const loose = JSON.stringify(schema, (key, value) => (isHard(key, value) ? undefined : value));
  return loose === JSON.stringify(schema) ? [schema] : [schema, JSON.parse(loose)];
}

export class Refitting {
  private readonly tokens = { constrained: 0, unfit: 0, interrupted: 0 };
  private readonly warnings: Warning[];
  /** The first is the next try's grammar. With none, tries are free. */
  private readonly schemas: Schema[];
  /** The draft was on its way to an answer when a token limit ended it. */
  private readonly isDraftCut: boolean;
  private overrun: number;

  constructor(
    private readonly job: ReplyJob,
    private readonly format: OutputFormat,
    private readonly place: AnswerPlace,
  ) {
    const { reply, warnings, overrun } = place.draft;
    this.schemas = job.engine.takesSchema ? loosenings(format.schema) : [];
    this.isDraftCut = reply.finishReason === "length" && OPENS_ANSWER.test(reply.content);
    this.warnings = [...warnings];
    this.overrun = overrun;
  }

  /** The first try that fits, or else the draft after all. */
  async reply(draftProblem: string): Promise<SampledReply> {
    const { tokens, warnings, place } = this;
    const answer = await this.firstThatFits();
    if (answer) {
      tokens.unfit += place.draft.sampled.ids.length - place.kept;
      if (this.schemas.length > 0) tokens.constrained = answer.sampled.ids.length - place.kept;
      warnings.push(resampled(draftProblem));
    } else if (!this.isDraftCut) warnings.push(unmetFormat(draftProblem));
    const result = answer ?? place.draft;
    return { ...result, reply: { ...result.reply, refit: tokens }, overrun: this.overrun, warnings };
  }

  private async firstThatFits(): Promise<SampledReply | null> {
    const { schemas } = this;
    // Greedy sampling would repeat itself under one grammar.
    const tries = this.job.turn.sampling.temperature === 0 ? schemas.length : MAX_TRIES;
    let wasIgnored = false;
    for (let tried = 0; tried < tries; tried++) {
      const { answer, sample } = await this.wholeTry();
      // The session's budget is spent.
      if (sample.added === 0) break;
      const { content: text, finishReason, stopSequence } = answer.reply;
      const { content, problem } = await readAnswer(text, this.format);
      if (!problem && !sample.givenUp) return { ...answer, reply: { ...answer.reply, content } };

      const isCut = finishReason === "length" && !sample.givenUp;
      const isStray = !OPENS_JSON.test(text) && (text.trim() !== "" || (finishReason === "stop" && !stopSequence));
      // Of two length stops, the policy's own can be trained.
      if (isCut && !isStray && schemas.length > 0 && !this.isDraftCut) return answer;
      this.tokens.unfit += sample.added;
      if (schemas.length > 1) schemas.shift();
      else if (isStray && schemas.length > 0) wasIgnored = true;
      else if (isCut && this.isDraftCut) break;
    }
    if (wasIgnored) throw new ApiError("engine_failed", NO_GRAMMAR);
    return null;
  }

  /** One that nothing but the policy and its limits has ended. */
  private async wholeTry(): Promise<{ answer: SampledReply; sample: AnswerSample }> {
    for (let broken = 0; broken < MAX_INTERRUPTIONS; broken++) {
      const sample = new AnswerSample(this.job, this.place, this.schemas[0]);
      const answer = await sample.run();
      this.overrun += answer.overrun;
      if (sample.givenUp === "refused") {
        this.schemas.shift();
        if (this.schemas.length === 0) this.warnings.push(GRAMMAR_REFUSED);
      } else if (sample.givenUp !== "interrupted") return { answer, sample };
      this.job.reservation.giveBack(sample.added);
      this.tokens.interrupted += sample.added;
    }
    throw new ApiError("engine_failed", `the engine failed: it broke one answer off ${MAX_INTERRUPTIONS} times`);
  }
}
