// Tells a call that carries a conversation on, under other instructions or tools, from a side call that only reads it.
import { isRecord } from "../../common/json.js";
import type { Conversation, Message, ModelCall, Turn } from "../turn/types.js";
import { settingsKey } from "./history.js";
import { isJsonMode } from "./notes.js";

/** The default names in the OpenAI Agents SDK, LangGraph, AutoGen and Google's ADK begin so. */
const HANDOFF_TOOL = /^(?:transfer_(?:back_)?to_|hand_?off)/i;
const REMARK_FIELD = /^(?:title|summary|score|rating|grade|verdict)$/i;

/** The fields of the typed output that a call asks for, by a format or by its one tool, which it must call. */
function outputFields({ outputFormat, tools, toolChoice }: ModelCall): [string, unknown][] | undefined {
  const [tool] = tools;
  const isForced = tools.length === 1 && toolChoice !== "auto" && toolChoice !== "none";
  // JSON mode names no fields, and is as usual for a title or for saving memories as for an answer.
  if (!isForced && (!outputFormat || isJsonMode(outputFormat) || tools.length > 0)) return undefined;
  const schema = isRecord(tool) && isRecord(tool.function) ? tool.function.parameters : outputFormat?.schema;
  return isRecord(schema) && isRecord(schema.properties) ? Object.entries(schema.properties) : [];
}

function asksFor(call: ModelCall, isWanted: (name: string, type: unknown) => boolean): boolean {
  const fields = outputFields(call) ?? [];
  return (
    fields.some(([name, schema]) => isWanted(name, isRecord(schema) && schema.type)) &&
    !fields.some(([name]) => /^(?:final_?)?answer$/i.test(name))
  );
}

/** It has no tools to work with and asks for a yes or a no, as a guardrail does. */
export const isCheck = (call: ModelCall): boolean => asksFor(call, (_, type) => type === "boolean");

/** The turn is neither a labelled call's nor a guardrail's. */
export const isWork = ({ label, keys }: Turn): boolean => label === null && !keys.isCheck;

const asksForRemark = (call: ModelCall): boolean => isCheck(call) || asksFor(call, (name) => REMARK_FIELD.test(name));

const instructionsOf = ([first]: readonly Message[]): string => (first?.role === "system" ? first.content : "");

/** Instructions that hold the time, or a count, differ in one small stretch. */
function areAlike(a: string, b: string): boolean {
  const shorter = Math.min(a.length, b.length);
  let [start, end] = [0, 0];
  while (start < shorter && a[start] === b[start]) start++;
  while (start + end < shorter && a[a.length - 1 - end] === b[b.length - 1 - end]) end++;
  return start + end >= 0.75 * Math.max(a.length, b.length);
}

const namesHandoff = ({ reply }: Turn): boolean => reply.toolCalls.some(({ name }) => HANDOFF_TOOL.test(name));

/**
 * For a call that repeats the reply of a turn from another conversation. `after` are its messages after that reply,
 * and `before` gives what that conversation began with. Where nothing tells, the reply that was given stands.
 */
export function carriesOn(
  call: ModelCall,
  turn: Turn,
  after: readonly Message[],
  before: () => Partial<Conversation>,
): boolean {
  const asksAnew = after.some(({ role }) => role === "user");
  if (namesHandoff(turn) || (!asksAnew && turn.reply.toolCalls.length > 0)) return true;
  const instructions = instructionsOf(call.messages);
  // With no words of its own, it can only be asking for the answer in a type.
  if (outputFields(call)) return !asksForRemark(call) || (!asksAnew && !instructions);
  const { tools = [], messages = [] } = before();
  // An agent that is out of steps takes its tools away, and asks for the answer that it has not yet had.
  const isUnfinished = turn.reply.toolCalls.length > 0;
  if (call.tools.length === 0)
    return (tools.length === 0 || isUnfinished) && areAlike(instructions, instructionsOf(messages));
  // A helper that tidies up after the answer, such as by saving memories, gets some of the agent's own tools.
  const known = new Set(tools.map(settingsKey));
  return call.tools.length >= tools.length || call.tools.some((tool) => !known.has(settingsKey(tool)));
}

/**
 * For a call from whose history the turn's calls were filtered out, or folded into text. A sub-agent's first call looks
 * the same, but the call that starts one has arguments.
 */
export function takesOver({ messages }: ModelCall, turn: Turn, task: string | undefined): boolean {
  if (namesHandoff(turn)) return true;
  const { toolCalls } = turn.reply;
  if (task && task === turn.keys.task && toolCalls.some((call) => /^\s*\{\s*\}\s*$/.test(call.arguments))) return true;
  const id = toolCalls[0]?.id;
  return id !== undefined && messages.some(({ role, content }) => role === "assistant" && content.includes(id));
}

/** A short answer, such as 7, is inside many numbers and words that have nothing to do with it. */
export function quotes(text: string, answer: string): boolean {
  const joins = (at: number): boolean => at > 0 && /^\w\w$/.test(text.slice(at - 1, at + 1));
  for (let at = text.indexOf(answer); at >= 0; at = text.indexOf(answer, at + answer.length))
    if (!joins(at) && !joins(at + answer.length)) return true;
  return false;
}

/**
 * For a new conversation whose user quotes the turn's answer. A call for a title quotes one too, but among words of its
 * own, and a critic gets it after the task.
 */
export function isNextStep(call: ModelCall, { reply, keys }: Turn, task: string | undefined): boolean {
  if (outputFields(call)) return !asksForRemark(call);
  return call.tools.length > 0 || (task !== keys.task && call.messages.at(-1)?.content.trim() === reply.content.trim());
}
