// Lowers a Chat Completions request to the one message form.
import { z } from "zod";
import { type Validate, validate } from "../../../common/http/body.js";
import { isRecord } from "../../../common/json.js";
import type { Message, ModelCall } from "../../turn/types.js";
import { type FunctionTool, historySchema, Lowering, listOrText, stopSchema } from "../lowering.js";
import { outputFormatOf, responseFormatSchema } from "../openai-format.js";

const MEDIA = { image_url: "image", input_audio: "audio", video_url: "video", file: "file" } as const;

const part = z.discriminatedUnion("type", [
  z.object({ type: z.literal("text"), text: z.string() }),
  z.object({ type: z.literal("refusal"), refusal: z.string() }),
  z.object({ type: z.enum(["image_url", "input_audio", "video_url", "file"]) }),
]);
const content = listOrText(part, (text) => ({ type: "text", text }));
const name = z
  .string()
  .nullish()
  .transform((value) => value ?? undefined);
const callArguments = z.preprocess((value) => (isRecord(value) ? JSON.stringify(value) : value), z.string());
const legacy = z.null("is not supported; use tools and tool_calls").optional();

const messageSchema = z.discriminatedUnion("role", [
  z.object({ role: z.enum(["system", "developer", "user"]), content, name }),
  z.object({ role: z.literal("tool"), content, name, tool_call_id: z.string() }),
  z.object({
    role: z.literal("assistant"),
    content,
    reasoning_content: z.string().nullish(),
    reasoning: z.string().nullish(),
    name,
    refusal: z.unknown().optional(),
    audio: z.unknown().optional(),
    function_call: legacy,
    tool_calls: z
      .array(z.object({ id: z.string(), function: z.object({ name: z.string(), arguments: callArguments }) }))
      .nullish(),
  }),
]);

const namedFunction = z.object({
  type: z.literal("function"),
  function: z.object({ name: z.string().min(1), strict: z.unknown().optional() }),
});

const requestSchema = z.object({
  model: z.string().nullish(),
  messages: historySchema,
  tools: z.array(namedFunction).nullish(),
  functions: legacy,
  tool_choice: z.union([z.enum(["auto", "none", "required"]), namedFunction]).nullish(),
  parallel_tool_calls: z.boolean().nullish(),
  chat_template_kwargs: z.record(z.string(), z.unknown()).nullish(),
  max_tokens: z.int().positive().nullish(),
  max_completion_tokens: z.int().positive().nullish(),
  response_format: responseFormatSchema.nullish(),
  reasoning_effort: z.string().nullish(),
  stop: stopSchema,
  n: z.literal(1, "must be 1; send one request for each sample").nullish(),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
});
type ChatRequest = z.output<typeof requestSchema>;

function toMessage(message: z.output<typeof messageSchema>, lowering: Lowering): Message {
  const textOf = (each: z.output<typeof part>): string => {
    if (each.type === "text") return each.text;
    return each.type === "refusal" ? each.refusal : lowering.placeholder(MEDIA[each.type]);
  };
  const content = message.content.map(textOf).join("\n");
  switch (message.role) {
    case "tool":
      return { role: "tool", content, name: message.name, toolCallId: message.tool_call_id };
    case "assistant": {
      lowering.account({ name: message.name, refusal: message.refusal, audio: message.audio }, [], "assistant.");
      const toolCalls = (message.tool_calls ?? []).map((call) => ({ id: call.id, ...call.function }));
      return { role: "assistant", content, reasoning: message.reasoning_content ?? message.reasoning ?? "", toolCalls };
    }
    case "user":
      return { role: "user", content, name: message.name };
    default:
      return { role: "system", content: lowering.withoutBillingLine(content), name: message.name };
  }
}

export function readChatRequest(body: unknown, checkItem: Validate): { request: ChatRequest; call: ModelCall } {
  const request = validate(requestSchema, body);
  const raw = body as { tools?: (FunctionTool & { cache_control?: unknown })[] | null };
  const lowering = new Lowering();
  lowering.account(raw, Object.keys(requestSchema.shape));
  if (request.parallel_tool_calls === false) lowering.ignore("parallel_tool_calls");
  if (request.tools?.some((tool) => tool.function.strict === true)) lowering.ignore("tools[].strict");

  const choice = request.tool_choice ?? "auto";
  const call = lowering.finish({
    model: request.model,
    messages: request.messages.map((item, at) => toMessage(checkItem(messageSchema, item, ["messages", at]), lowering)),
    // As sent, not as parsed: the template prints every key, in order.
    tools: (raw.tools ?? []).map(({ cache_control: _moves, ...tool }) => tool),
    templateArgs: request.chat_template_kwargs ?? {},
    toolChoice: typeof choice === "string" ? choice : { name: choice.function.name },
    maxTokens: request.max_completion_tokens ?? request.max_tokens,
    stop: request.stop,
    outputFormat: outputFormatOf(request.response_format),
    reasoningEffort: request.reasoning_effort ?? undefined,
  });
  return { request, call };
}
