// Lowers a Chat Completions request to the one message form.
import { z } from "zod";
import type { Validate } from "../../../common/http/body.js";
import { isRecord, orDefault } from "../../../common/json.js";
import type { Memory, Message, ModelCall, ToolCall } from "../../turn/types.js";
import type { ReadImage } from "../images.js";
import { LoweredItems } from "../lowered-items.js";
import { byType, historySchema, Lowering, listOrText, splitPrefill, stopSchema, unsupported } from "../lowering.js";
import { outputFormatOf, responseFormatSchema } from "../openai-format.js";
import { mediaSchema, mediaText } from "../openai-media.js";
import { customArguments } from "../openai-tools.js";
import { serverFields, serverOutputFormat } from "./server-fields.js";
import { lowerTools, toolFields } from "./tools.js";

const MEDIA = { image_url: "image", input_audio: "audio", video_url: "video", file: "file" } as const;

const part = byType(
  [
    z.object({ type: z.literal("text"), text: z.string() }),
    z.object({ type: z.literal("refusal"), refusal: z.string() }),
    mediaSchema.extend({ type: z.enum(["image_url", "input_audio", "video_url", "file"]) }),
  ],
  () => "the model reads only text",
);
const content = listOrText(part, (text) => ({ type: "text", text }));
const name = z
  .string()
  .nullish()
  .transform((value) => value ?? undefined);
const callArguments = z.preprocess((value) => (isRecord(value) ? JSON.stringify(value) : value), z.string());
const functionCall = z.object({ name: z.string(), arguments: callArguments });
/** Calls and results that have none are paired by their places. */
const callId = orDefault(z.string(), "");

const toolCall = z.discriminatedUnion("type", [
  z.object({ type: z.literal("function").nullish(), id: callId, function: functionCall }),
  z.object({ type: z.literal("custom"), id: callId, custom: z.object({ name: z.string(), input: z.string() }) }),
]);

const messageSchema = z.discriminatedUnion("role", [
  z.object({ role: z.enum(["system", "developer", "user"]), content, name }),
  z.object({ role: z.enum(["tool", "function"]), content, name, tool_call_id: callId }),
  z.object({
    role: z.literal("assistant"),
    content,
    reasoning_content: z.string().nullish(),
    reasoning: z.string().nullish(),
    name,
    refusal: z.unknown().optional(),
    audio: z.unknown().optional(),
    function_call: functionCall.nullish(),
    tool_calls: z.array(toolCall).nullish(),
    /** As Mistral and DeepSeek, and as Moonshot, mark a prefill. */
    prefix: z.boolean().nullish(),
    partial: z.boolean().nullish(),
  }),
]);

const requestSchema = serverFields.extend({
  model: z.string().nullish(),
  messages: historySchema,
  ...toolFields.shape,
  max_tokens: z.int().positive().nullish(),
  max_completion_tokens: z.int().positive().nullish(),
  response_format: responseFormatSchema.nullish(),
  reasoning_effort: z.string().nullish(),
  modalities: z.array(z.literal("text", "audio is not supported; the model writes only text")).nullish(),
  audio: unsupported("the model writes only text"),
  stop: stopSchema,
  n: z.literal(1, "must be 1; send one request for each sample").nullish(),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
});
export type ChatRequest = z.output<typeof requestSchema>;

const REQUEST_FIELDS = Object.keys(requestSchema.shape);

class LoweredMessages extends LoweredItems {}

function toCall(call: z.output<typeof toolCall>): ToolCall {
  if (call.type !== "custom") return { id: call.id, ...call.function };
  return { id: call.id, name: call.custom.name, arguments: customArguments(call.custom.input) };
}

function toMessage(message: z.output<typeof messageSchema>, lowering: Lowering): Message {
  const textOf = (each: z.output<typeof part>): string => {
    if (each.type === "text") return each.text;
    return each.type === "refusal" ? each.refusal : mediaText(MEDIA[each.type], each, message.role, lowering);
  };
  const content = message.content.map(textOf).join("\n");
  switch (message.role) {
    case "tool":
    case "function":
      return { role: "tool", content, name: message.name, toolCallId: message.tool_call_id };
    case "assistant": {
      lowering.account({ name: message.name, refusal: message.refusal, audio: message.audio }, [], "assistant.");
      const toolCalls = (message.tool_calls ?? []).map(toCall);
      if (message.function_call && toolCalls.length === 0) toolCalls.push({ id: "", ...message.function_call });
      return { role: "assistant", content, reasoning: message.reasoning_content ?? message.reasoning ?? "", toolCalls };
    }
    case "user":
      return { role: "user", content, name: message.name };
    default:
      return { role: "system", content: lowering.withoutBillingLine(content), name: message.name };
  }
}

export function readChatRequest(
  body: unknown,
  check: Validate,
  readImage?: ReadImage,
  memory?: Memory,
): { request: ChatRequest; call: ModelCall } {
  const request = check(requestSchema, body);
  const lowering = new Lowering(readImage, memory);
  lowering.account(body as object, REQUEST_FIELDS);
  lowering.account(request.structured_outputs, ["json", "json_object", "choice"], "structured_outputs.");

  const messages: Message[] = [];
  const checked = (item: unknown, at: number): z.output<typeof messageSchema> =>
    check(messageSchema, item, ["messages", at]);
  lowering.each(LoweredMessages, request.messages, messages, (item, at) => {
    messages.push(toMessage(checked(item, at), lowering));
    return true;
  });
  const last = checked(request.messages.at(-1), request.messages.length - 1);
  const isMarked = last?.role === "assistant" && (last.prefix || last.partial);
  const isContinued = isMarked || request.continue_final_message || request.add_generation_prompt === false;
  const { documents } = request;
  const templateArgs = request.chat_template_kwargs ?? {};

  const call = lowering.finish({
    model: request.model,
    ...(isContinued ? splitPrefill(messages, lowering) : { messages }),
    ...lowerTools(request, body, lowering),
    templateArgs: documents ? { documents, ...templateArgs } : templateArgs,
    maxTokens: request.max_completion_tokens ?? request.max_tokens,
    stop: request.stop,
    outputFormat: outputFormatOf(request.response_format) ?? serverOutputFormat(request),
    reasoningEffort: request.reasoning_effort ?? undefined,
  });
  return { request, call };
}
