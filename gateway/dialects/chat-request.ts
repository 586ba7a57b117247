// Lowers a Chat Completions request to the one message form.
import { z } from "zod";
import { isRecord } from "../../src/shared/json.js";
import { GatewayError } from "../errors.js";
import type { Message, ModelCall, ToolChoice } from "../types.js";
import { validate } from "../validate.js";

const MAX_MESSAGES = 20_000;

const part = z.object({ type: z.literal("text", "only text can be recorded exactly"), text: z.string() });
const content = z.preprocess(
  (value) => (typeof value === "string" ? [{ type: "text", text: value }] : (value ?? [])),
  z
    .array(part, "must be a string or a list of text parts")
    .transform((parts) => parts.map(({ text }) => text).join("\n")),
);
const name = z
  .string()
  .nullish()
  .transform((value) => value ?? undefined);
const callArguments = z.preprocess((value) => (isRecord(value) ? JSON.stringify(value) : value), z.string());

const messageSchema = z.discriminatedUnion("role", [
  z.object({ role: z.enum(["system", "developer", "user"]), content, name }),
  z.object({ role: z.literal("tool"), content, name, tool_call_id: z.string() }),
  z.object({
    role: z.literal("assistant"),
    content,
    reasoning_content: z.string().nullish(),
    reasoning: z.string().nullish(),
    tool_calls: z
      .array(z.object({ id: z.string(), function: z.object({ name: z.string(), arguments: callArguments }) }))
      .nullish(),
  }),
]);

const namedFunction = z.object({ type: z.literal("function"), function: z.object({ name: z.string().min(1) }) });

const requestSchema = z.object({
  model: z.string().nullish(),
  messages: z.array(messageSchema).min(1).max(MAX_MESSAGES),
  tools: z.array(namedFunction).nullish(),
  tool_choice: z.union([z.enum(["auto", "none", "required"]), namedFunction]).nullish(),
  chat_template_kwargs: z.record(z.string(), z.unknown()).nullish(),
  max_tokens: z.int().positive().nullish(),
  max_completion_tokens: z.int().positive().nullish(),
  n: z.literal(1, "must be 1; send one request for each sample").nullish(),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
});
type ChatRequest = z.output<typeof requestSchema>;

const SAMPLING_FIELDS = new Set(
  "temperature top_p top_k min_p seed presence_penalty frequency_penalty repetition_penalty logit_bias".split(" "),
);
/** Bounds what one request can add to a session's warnings. */
const MAX_IGNORED_FIELDS = 32;

function toMessage(message: ChatRequest["messages"][number]): Message {
  if (message.role === "tool")
    return { role: "tool", content: message.content, name: message.name, toolCallId: message.tool_call_id };
  if (message.role !== "assistant") return { ...message, role: message.role === "user" ? "user" : "system" };
  return {
    role: "assistant",
    content: message.content,
    reasoning: message.reasoning_content ?? message.reasoning ?? "",
    toolCalls: (message.tool_calls ?? []).map((call) => ({ id: call.id, ...call.function })),
  };
}

function toToolChoice({ tool_choice: choice, tools }: ChatRequest): ToolChoice {
  if (!choice || choice === "auto" || choice === "none") return choice ?? "auto";
  if (choice === "required" && tools?.length) return choice;
  if (choice !== "required" && tools?.some((tool) => tool.function.name === choice.function.name))
    return choice.function;
  throw new GatewayError("invalid_request", "tool_choice: it asks for a tool that is not in tools");
}

export function readChatRequest(body: unknown): { request: ChatRequest; call: ModelCall } {
  const request = validate(requestSchema, body);
  const raw = body as Record<string, unknown>;
  const others = Object.keys(raw).filter((field) => raw[field] !== null && !Object.hasOwn(requestSchema.shape, field));
  const ignored = others.filter((field) => !SAMPLING_FIELDS.has(field)).slice(0, MAX_IGNORED_FIELDS);
  const call: ModelCall = {
    messages: request.messages.map(toMessage),
    // As sent, not as parsed: the template prints every key, in order.
    tools: (raw.tools ?? []) as unknown[],
    templateArgs: request.chat_template_kwargs ?? {},
    toolChoice: toToolChoice(request),
    maxTokens: request.max_completion_tokens ?? request.max_tokens ?? null,
    askedSampling: Object.fromEntries(
      others.filter((field) => SAMPLING_FIELDS.has(field)).map((field) => [field, raw[field]]),
    ),
    warnings: ignored.map((field) => ({ code: "ignored_field", detail: field.slice(0, 100) })),
  };
  return { request, call };
}
