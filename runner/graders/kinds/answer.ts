import { z } from "zod";
import { orDefault } from "../../../common/json.js";
import { hasText } from "../../task/fields.js";
import { defineGrader, type Judgement, zero } from "../grader.js";
import { lastReply } from "../reply.js";
import { readNumber } from "./answer/claims.js";
import { COMPARISONS, GAVE_UP, shown } from "./answer/compare.js";
import { compilePattern, lastMatch, patternProblem, patternSchema } from "./answer/patterns.js";
import { typedAnswer } from "./answer/typed.js";

export const MATCH_RULES = ["exact", "numeric", "pattern", "math"] as const;
export type MatchRule = (typeof MATCH_RULES)[number];

/** A pattern can stand for the keys. In text, a brace with no key after it opens a set. */
const isObject = (expected: string, match: MatchRule): boolean =>
  (match === "pattern" ? /^(?:\\s|[^\w{]){0,16}\{/ : /^\W{0,4}\{\s*["}]/).test(expected);

const isExact = (value: number): boolean => !Number.isInteger(value) || Number.isSafeInteger(value);

/** One answer or several, as a list of text. */
export const expectedSchema = z.unknown().transform((value, context): string[] => {
  const answers: unknown[] = Array.isArray(value) ? value : [value];
  if (answers.length === 0) context.addIssue("must not be empty");
  for (const answer of answers) {
    if (typeof answer === "string") {
      if (!hasText(answer)) context.addIssue("must not be empty");
    } else if (!Number.isFinite(answer)) context.addIssue("must be text, a number, or a list of them");
    else if (!isExact(Number(answer))) context.addIssue("is too large to be exact as a number; write it as text");
  }
  return answers.map((answer) => (typeof answer === "object" ? "" : String(answer)));
});

export function expectedProblem(answer: string, match: MatchRule): string | null {
  if (match === "pattern") return patternProblem(answer);
  return match === "numeric" && !readNumber(answer) ? `${shown(answer)} is not a number` : null;
}

const schema = z
  .strictObject({
    kind: z.literal("answer"),
    /** Any one of them is right. */
    expected: expectedSchema,
    match: z.enum(MATCH_RULES),
    /** Finds the answer in the reply, in place of the usual marks. */
    extract: orDefault(patternSchema, null),
    tolerance: orDefault(z.number().nonnegative(), 0),
    ignore_case: orDefault(z.boolean(), false),
  })
  .superRefine(({ expected, match, tolerance }, context) => {
    const refuse = (field: string, message: string): void =>
      context.addIssue({ code: "custom", path: [field], message });
    if (tolerance > 0 && match !== "numeric") refuse("tolerance", "applies only when match is numeric");
    for (const answer of expected) {
      const problem = expectedProblem(answer, match);
      if (problem) refuse("expected", problem);
    }
  });
type AnswerSpec = z.output<typeof schema>;

async function gradeReply(spec: AnswerSpec, reply: string): Promise<Judgement> {
  if (!hasText(reply)) return zero("there is no reply");
  const compare = COMPARISONS[spec.match];
  if (spec.extract === null) {
    const expectsObject = spec.expected.some((answer) => isObject(answer, spec.match));
    return compare(spec, { text: expectsObject ? reply : typedAnswer(reply), isExtracted: false });
  }
  const { found, gaveUp } = await lastMatch([compilePattern(spec.extract, spec.ignore_case ? "gim" : "gm")], reply);
  if (gaveUp) return GAVE_UP;
  return found ? compare(spec, { text: found, isExtracted: true }) : zero("extract finds no answer");
}

/** Gives 1 if the last main reply, as the gateway recorded it, gives an expected answer. */
export const answerGrader = defineGrader({
  order: 3,
  schema,
  reads: "conversation",
  async grade(spec, job) {
    const grade = await gradeReply(spec, lastReply(await job.conversation(), job.outcome));
    return { ...grade, log: `${grade.verdict}\nexpected (${spec.match}): ${spec.expected.map(shown).join(", ")}` };
  },
});
