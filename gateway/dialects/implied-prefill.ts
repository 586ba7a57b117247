// For the APIs in which a last message from the assistant is continued, with no field to ask for that.
import { wholeText } from "../turn/messages.js";
import type { Reply } from "../turn/types.js";
import type { Recall } from "./dialect.js";
import { type CallParts, canContinue, type Lowering, splitPrefill } from "./lowering.js";

/** One that added nothing to its prefill reads as that prefill, which the agent still wants continued. */
const isFinishedAs = (text: string, reply: Reply): boolean =>
  reply.finishReason === "stop" &&
  reply.stopSequence === null &&
  reply.content.trim() !== "" &&
  wholeText(reply).trim() === text;

/**
 * Some frameworks ask again straight after an answer, for example to get it as JSON. To continue that answer would
 * give them an empty reply, so it stays a message. So does one that the reply's form leaves no way to continue.
 */
export function withImpliedPrefill(parts: CallParts, recall: Recall, lowering: Lowering): CallParts {
  const { messages, toolChoice, outputFormat } = parts;
  if (!canContinue(messages)) return parts;
  const text = messages.at(-1)?.content.trim();
  if (text && [...recall.replies().values()].some((reply) => isFinishedAs(text, reply)))
    return { prefill: undefined, ...parts };
  const isFree = !outputFormat && (toolChoice === "auto" || toolChoice === "none");
  return isFree || !text ? { ...parts, ...splitPrefill(messages, lowering) } : parts;
}
