// Finds the answer in a typed output, so that what its other fields say cannot be taken for it.
import { jsonField, tryParseObject } from "../../../../common/json.js";

const ANSWER_FIELDS = [/^final_?answer$/i, /^answer$/i];
const COMMENT_FIELD =
  /^(?:reason(?:s|ing)?|explanation|rationale|justification|analysis|thoughts?|thinking|steps|work(?:ings?)?|notes?|comments?|confidence|sources|citations|units?)$/i;
const RESULT_FIELD = /^(?:final_?)?(?:result|value|response|output|solution)$/i;
/** Bounds the work. */
const MAX_FIELDS = 32;

/** It never depends on what is expected. */
function answerFields(names: readonly string[]): readonly string[] {
  const others = names.filter((name) => !COMMENT_FIELD.test(name));
  const named = [...ANSWER_FIELDS, RESULT_FIELD].map((pattern) => others.filter((name) => pattern.test(name)));
  return named.find(({ length }) => length > 0) ?? (others.length > 0 ? others : names);
}

/** The text of the field that holds the answer, or an object of those that could. Any other reply stays as it is. */
export function typedAnswer(reply: string): string {
  const json = reply.trim().replace(/^```(?:json)?(?=\s)|```$/g, "");
  const object = tryParseObject(json) ?? {};
  const names = answerFields(Object.keys(object));
  const [name] = names;
  if (name === undefined || names.length > MAX_FIELDS) return reply;
  // A number keeps the digits that the policy wrote.
  const spelled = (field: string): string => jsonField(json, field) ?? "";
  if (names.length > 1) return `{${names.map((field) => `${JSON.stringify(field)}: ${spelled(field)}`).join(", ")}}`;
  const value = object[name];
  return typeof value === "string" ? value : typedAnswer(spelled(name));
}
