// Lowers a Gemini request to the one message form.

import { type Validate, validate } from "../../../common/http/body.js";
import type { Message, ModelCall, ToolCall, ToolChoice } from "../../turn/types.js";
import { addToReply, type FunctionTool, functionTool, Lowering } from "../lowering.js";
import { parametersSchema } from "./json-schema.js";
import { outputFormatOf } from "./output-format.js";
import {
  contentSchema,
  declarationShape,
  type GeminiRequest,
  generationShape,
  type Part,
  partShape,
  requestSchema,
  requestShape,
} from "./schema.js";

const MODEL_FIELDS = Object.keys(partShape).filter((key) => key !== "functionResponse");
const USER_FIELDS = Object.keys(partShape).filter((key) => key !== "functionCall");

/** Some clients drop a call's id and keep its signature, as Google's own models need, so the id travels in both. */
export const signatureOf = (callId: string): string => Buffer.from(callId).toString("base64");

function idInSignature(signature: string | null | undefined): string | undefined {
  const id = Buffer.from(signature ?? "", "base64").toString();
  return /^call_[0-9a-f]+$/.test(id) ? id : undefined;
}

function shownText({ text, inlineData, fileData }: Partial<Part>, lowering: Lowering): string[] {
  const media = inlineData ?? fileData;
  if (!media) return typeof text === "string" ? [text] : [];
  const kind = (["image", "audio", "video"] as const).find((each) => media.mimeType?.startsWith(each));
  return [lowering.placeholder(kind ?? "file")];
}

/** A result must be an object, so clients wrap plain text in one. The model sees the text, as in the other dialects. */
function resultText(response: Readonly<Record<string, unknown>>): string {
  const [only, ...others] = Object.entries(response);
  const isWrapped = only && others.length === 0 && ["output", "result", "content"].includes(only[0]);
  return isWrapped && typeof only[1] === "string" ? only[1] : JSON.stringify(response);
}

function toMessages(
  { systemInstruction, contents }: GeminiRequest,
  checkItem: Validate,
  lowering: Lowering,
): Message[] {
  const system = (systemInstruction?.parts ?? []).flatMap((part) => shownText(part, lowering));
  const messages = system.map((content): Message => ({ role: "system", content }));
  let unanswered: ToolCall[] = [];

  const addModelPart = (part: Part): void => {
    if (!part.functionCall) {
      addToReply(messages, { [part.thought ? "reasoning" : "content"]: shownText(part, lowering).join("") });
      return;
    }
    const { id, name, args } = part.functionCall;
    const known = id || idInSignature(part.thoughtSignature) || `call-${messages.length}-${unanswered.length}`;
    const call = { id: known, name, arguments: JSON.stringify(args ?? {}) };
    unanswered.push(call);
    addToReply(messages, { toolCalls: [call] });
  };

  const addResult = ({ id, name, response, parts }: NonNullable<Part["functionResponse"]>): void => {
    const call = unanswered.find((each) => each.id === id) ?? unanswered.find((each) => each.name === name);
    unanswered = unanswered.filter((each) => each !== call);
    const texts = [resultText(response ?? {}), ...parts.flatMap((part) => shownText(part, lowering))];
    messages.push({ role: "tool", toolCallId: call?.id ?? id ?? name, content: texts.join("\n") });
  };

  for (const [at, item] of contents.entries()) {
    const { role, parts } = checkItem(contentSchema, item, ["contents", at]);
    for (const part of parts) lowering.account(part, role === "model" ? MODEL_FIELDS : USER_FIELDS, "parts[].");
    if (role === "model") {
      if (messages.at(-1)?.role !== "assistant") unanswered = [];
      // The official client keeps each chunk of a stream as a content of its own.
      addToReply(messages, {});
      parts.forEach(addModelPart);
      continue;
    }
    for (const { functionResponse } of parts) if (functionResponse) addResult(functionResponse);
    const texts = parts.flatMap((part) => shownText(part, lowering));
    if (texts.length > 0) messages.push({ role: "user", content: texts.join("\n") });
  }
  return messages;
}

function toTools({ tools }: GeminiRequest, lowering: Lowering): FunctionTool[] {
  return tools.flatMap(({ functionDeclarations, ...hosted }) => {
    for (const [kind, value] of Object.entries(hosted)) if (value !== null) lowering.ignoreTool(kind);
    return functionDeclarations.map((declaration) => {
      const { name, description, parameters, parametersJsonSchema } = declaration;
      lowering.account(declaration, Object.keys(declarationShape), "functionDeclarations[].");
      return functionTool(name, description, parametersJsonSchema ?? parametersSchema(parameters));
    });
  });
}

function toToolChoice({ toolConfig }: GeminiRequest, lowering: Lowering): ToolChoice {
  lowering.account(toolConfig, ["functionCallingConfig"], "toolConfig.");
  const config = toolConfig?.functionCallingConfig;
  const [name, ...others] = config?.allowedFunctionNames ?? [];
  if (config?.mode === "ANY" && name && others.length === 0) return { name };
  lowering.account(config, config?.mode === "VALIDATED" ? [] : ["mode"], "functionCallingConfig.");
  if (config?.mode === "ANY") return "required";
  return config?.mode === "NONE" ? "none" : "auto";
}

export function readGeminiRequest(
  body: unknown,
  model: string,
  checkItem: Validate,
): { showsThoughts: boolean; call: ModelCall } {
  const request = validate(requestSchema, body);
  const config = request.generationConfig;
  const lowering = new Lowering();
  lowering.account(request, Object.keys(requestShape));
  lowering.account(config, Object.keys(generationShape), "generationConfig.");
  lowering.account(config.thinkingConfig, ["includeThoughts"], "thinkingConfig.");

  const call = lowering.finish({
    model,
    messages: toMessages(request, checkItem, lowering),
    tools: toTools(request, lowering),
    toolChoice: toToolChoice(request, lowering),
    maxTokens: config.maxOutputTokens,
    stop: config.stopSequences,
    outputFormat: outputFormatOf(config, lowering),
  });
  return { showsThoughts: config.thinkingConfig?.includeThoughts !== false, call };
}
