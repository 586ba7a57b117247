// Checks an agent's schema, and answers against it. Neither is trusted: a pattern or a reference can run for years.
import { Mutex } from "async-mutex";
import { ApiError } from "../../../common/http/errors.js";
import { excessInText, excessOf, tryParseJson } from "../../../common/json.js";
import { Thread } from "../../../common/thread.js";
import type { OutputFormat, Warning } from "../../turn/types.js";
import type { Question, Verdict } from "./validate.js";

const MAX_SCHEMA_CHARS = 256 * 1024;
/** A check gets the first on the gateway's thread, and then the second on another. */
const [QUICK_MS, SLOW_MS] = [20, 2000];

const slowThread = new Thread<Question>("the schema checker", "dist/gateway/policy/output/worker.js", SLOW_MS);
/** The thread's own queue refuses when it is full, and a refusal would be scored. */
const oneAtATime = new Mutex();

async function problemOf(question: Question): Promise<string | null> {
  const { verdictWithin } = await import("./validate.js");
  let verdict: Verdict = verdictWithin(QUICK_MS, question);
  if (verdict === "timeout") {
    const { json } = await oneAtATime
      .runExclusive(() => slowThread.ask(question))
      .catch(({ message }: Error) => Promise.reject(new ApiError("gateway_failed", message)));
    verdict = JSON.parse(Buffer.from(json).toString());
  }
  return verdict === "timeout" ? `checking it takes over ${SLOW_MS / 1000} s` : verdict.problem;
}

export async function refuseBadSchema({ schema }: OutputFormat): Promise<void> {
  const isHuge = JSON.stringify(schema).length > MAX_SCHEMA_CHARS;
  const problem = isHuge ? `it has over ${MAX_SCHEMA_CHARS} characters` : await problemOf({ schema });
  if (problem) throw new ApiError("invalid_request", `the output's JSON Schema is refused: ${problem.slice(0, 500)}`);
}

/** A reply that is one code fence and nothing else is read as what the fence holds. */
function unfenced(text: string): string {
  const trimmed = text.trim();
  const [opening] = /^```(?:json)?/i.exec(trimmed) ?? [];
  return opening && trimmed.endsWith("```") ? trimmed.slice(opening.length, -3).trim() : text;
}

/** The answer that a reply's text holds, as the model wrote it, and what keeps that from fitting. */
export async function readAnswer(
  text: string,
  { schema, choices }: OutputFormat,
): Promise<{ content: string; problem: string | null }> {
  const json = unfenced(text);
  const unread = excessInText(json);
  const value = unread ? undefined : tryParseJson(json);
  if (choices) {
    // A grammar writes it as a JSON string.
    const choice = choices.find((each) => each === json.trim() || each === value);
    return { content: choice ?? text, problem: choice === undefined ? "it is none of the choices" : null };
  }
  if (value === undefined && !unread) return { content: text, problem: "it is not JSON" };
  const excess = unread ?? excessOf(value);
  return { content: json, problem: excess ? `it ${excess}` : await problemOf({ schema, json }) };
}

export const unmetFormat = (problem: string): Warning => ({
  code: "output_format_unmet",
  detail: `the agent got an answer that does not fit its schema: ${problem}`,
});
