// Lowers the contents of a Gemini request.
import type { Validate } from "../../../common/http/body.js";
import type { Message, ToolCall } from "../../turn/types.js";
import { LoweredItems } from "../lowered-items.js";
import { addToReply, invalid, type Lowering } from "../lowering.js";
import { callShape, contentSchema, type GeminiRequest, type Part, partShape, resultShape } from "./schema.js";

const [PART_FIELDS, CALL_FIELDS, RESULT_FIELDS] = [
  Object.keys(partShape),
  Object.keys(callShape),
  Object.keys(resultShape),
];

/** Some clients drop a call's id and keep its signature, as Google's own models need, so the id travels in both. */
export const signatureOf = (callId: string): string => Buffer.from(callId).toString("base64");

function idInSignature(signature: string | null | undefined): string | undefined {
  const id = Buffer.from(signature ?? "", "base64").toString();
  return /^call_[0-9a-f]+$/.test(id) ? id : undefined;
}

const utf8 = new TextDecoder();

function shownText({ text, inlineData, fileData }: Partial<Part>, role: string, lowering: Lowering): string[] {
  const media = inlineData ?? fileData;
  if (!media) return typeof text === "string" ? [text] : [];
  if (inlineData?.data && /^(text\/|application\/json)/.test(inlineData.mimeType ?? ""))
    return [utf8.decode(Buffer.from(inlineData.data, "base64"))];
  const kind = (["image", "audio", "video"] as const).find((each) => media.mimeType?.startsWith(each));
  if (kind === "image") return [lowering.image({ base64: inlineData?.data, url: fileData?.fileUri }, role)];
  return [lowering.placeholder(kind ?? "file")];
}

/** A result must be an object, so clients wrap plain text in one. The model sees the text, as in the other dialects. */
function resultText(response: Readonly<Record<string, unknown>>): string {
  const [only, ...others] = Object.entries(response);
  const isWrapped = only && others.length === 0 && ["output", "result", "content"].includes(only[0]);
  return isWrapped && typeof only[1] === "string" ? only[1] : JSON.stringify(response);
}

class LoweredContents extends LoweredItems {}

export function toMessages(
  { systemInstruction, contents }: GeminiRequest,
  check: Validate,
  lowering: Lowering,
): Message[] {
  const system = (systemInstruction?.parts ?? []).flatMap((part) => {
    lowering.account(part, ["text", "inlineData", "fileData"], "systemInstruction.parts[].");
    return shownText(part, "system", lowering);
  });
  const messages = system.map((content): Message => ({ role: "system", content }));
  let unanswered: ToolCall[] = [];

  const addResult = (result: NonNullable<Part["functionResponse"]>): void => {
    const { id, name, response, parts } = result;
    lowering.account(result, RESULT_FIELDS, "functionResponse.");
    const call = unanswered.find((each) => each.id === id) ?? unanswered.find((each) => each.name === name);
    unanswered = unanswered.filter((each) => each !== call);
    const texts = [resultText(response ?? {}), ...parts.flatMap((part) => shownText(part, "tool", lowering))];
    messages.push({ role: "tool", toolCallId: call?.id ?? id ?? name, content: texts.join("\n") });
  };

  const addModelPart = (part: Part): void => {
    if (part.functionResponse) {
      addResult(part.functionResponse);
    } else if (part.functionCall) {
      const { id, name, args } = part.functionCall;
      lowering.account(part.functionCall, CALL_FIELDS, "functionCall.");
      const known = id || idInSignature(part.thoughtSignature) || `call-${messages.length}-${unanswered.length}`;
      const call = { id: known, name, arguments: JSON.stringify(args ?? {}) };
      unanswered.push(call);
      addToReply(messages, { toolCalls: [call] });
    } else {
      addToReply(messages, {
        [part.thought ? "reasoning" : "content"]: shownText(part, "assistant", lowering).join(""),
      });
    }
  };

  const add = (item: unknown, at: number): void => {
    const { role, parts } = check(contentSchema, item, ["contents", at]);
    for (const part of parts) lowering.account(part, PART_FIELDS, "parts[].");
    if (role === "model" && !parts[0]?.functionResponse) {
      if (messages.at(-1)?.role !== "assistant") unanswered = [];
      // The official client keeps each chunk of a stream as a content of its own.
      addToReply(messages, {});
    }
    if (role === "model") {
      parts.forEach(addModelPart);
      return;
    }
    if (parts.some(({ functionCall }) => functionCall))
      throw invalid(`contents[${at}]: a functionCall needs the role model`);
    for (const { functionResponse } of parts) if (functionResponse) addResult(functionResponse);
    const texts = parts.flatMap((part) => shownText(part, "user", lowering));
    if (texts.length > 0) messages.push({ role: "user", content: texts.join("\n") });
  };
  lowering.each(LoweredContents, contents, messages, (item, at) => {
    add(item, at);
    return unanswered.length === 0;
  });
  return messages;
}
