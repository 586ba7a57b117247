// Lowers an Anthropic Messages request to the one message form. Parsing leaves out `cache_control`, wherever it is.
import { z } from "zod";
import { type Validate, validate } from "../../../common/http/body.js";
import type { Message, ModelCall, ToolChoice } from "../../turn/types.js";
import {
  addToReply,
  type FunctionTool,
  functionTool,
  historySchema,
  invalid,
  Lowering,
  listOrText,
  stopSchema,
} from "../lowering.js";

const blocks = <T>(block: z.ZodType<T>): z.ZodType<T[]> => listOrText(block, (text) => ({ type: "text", text }));

const text = z.object({ type: z.literal("text"), text: z.string() });
const shownBlock = z.discriminatedUnion("type", [
  text,
  z.object({ type: z.literal("image") }),
  z.looseObject({ type: z.literal("document"), source: z.object({ type: z.string(), data: z.string().optional() }) }),
  z.object({ type: z.literal("tool_reference"), tool_name: z.string() }),
]);
const userBlock = z.discriminatedUnion("type", [
  ...shownBlock.options,
  z.object({
    type: z.literal("tool_result"),
    tool_use_id: z.string(),
    content: blocks(shownBlock),
    is_error: z.boolean().nullish(),
  }),
]);
const assistantBlock = z.discriminatedUnion("type", [
  text,
  z.object({ type: z.literal("thinking"), thinking: z.string() }),
  z.object({ type: z.literal("redacted_thinking") }),
  z.object({ type: z.literal("tool_use"), id: z.string(), name: z.string(), input: z.record(z.string(), z.unknown()) }),
]);
const messageSchema = z.discriminatedUnion("role", [
  z.object({ role: z.enum(["user", "system"]), content: blocks(userBlock) }),
  z.object({ role: z.literal("assistant"), content: blocks(assistantBlock) }),
]);

const toolSchema = z.looseObject({
  type: z.string().nullish(),
  name: z.string().min(1).optional(),
  description: z.string().nullish(),
  input_schema: z.unknown().optional(),
});
const oneAtATime = { disable_parallel_tool_use: z.boolean().nullish() };

const formatSchema = z.object({ type: z.literal("json_schema"), schema: z.record(z.string(), z.unknown()) }).nullish();

const requestSchema = z.object({
  model: z.string().nullish(),
  system: blocks(text),
  messages: historySchema,
  tools: z.array(toolSchema).nullish(),
  tool_choice: z
    .discriminatedUnion("type", [
      z.object({ type: z.enum(["auto", "any", "none"]), ...oneAtATime }),
      z.object({ type: z.literal("tool"), name: z.string(), ...oneAtATime }),
    ])
    .nullish(),
  max_tokens: z.int().positive().nullish(),
  stop_sequences: stopSchema,
  thinking: z.looseObject({ type: z.string() }).nullish(),
  output_config: z.looseObject({ format: formatSchema }).nullish(),
  output_format: formatSchema,
  stream: z.boolean().nullish(),
});
type MessagesRequest = z.output<typeof requestSchema>;

function textOf(block: z.output<typeof shownBlock>, lowering: Lowering): string {
  switch (block.type) {
    case "text":
      return block.text;
    case "tool_reference":
      return `[tool ${block.tool_name}]`;
    case "document":
      lowering.account(block, ["type", "source", "cache_control"], "document.");
      return block.source.type === "text" ? (block.source.data ?? "") : lowering.placeholder("file");
    default:
      return lowering.placeholder("image");
  }
}

/** Each result is a message of its own, and they come before the text that was sent with them. */
function fromUser(role: "user" | "system", content: z.output<typeof userBlock>[], lowering: Lowering): Message[] {
  const results: Message[] = [];
  const texts: string[] = [];
  for (const block of content) {
    if (block.type !== "tool_result") {
      texts.push(textOf(block, lowering));
      continue;
    }
    if (block.is_error) lowering.ignore("tool_result.is_error");
    const output = block.content.map((each) => textOf(each, lowering)).join("\n");
    results.push({ role: "tool", toolCallId: block.tool_use_id, content: output });
  }
  return texts.length === 0 && results.length > 0 ? results : [...results, { role, content: texts.join("\n") }];
}

function addAssistant(messages: Message[], content: z.output<typeof assistantBlock>[], lowering: Lowering): void {
  addToReply(messages, {});
  for (const block of content) {
    if (block.type === "text") addToReply(messages, { content: block.text });
    else if (block.type === "thinking") addToReply(messages, { reasoning: block.thinking });
    else if (block.type === "redacted_thinking") lowering.ignore(block.type);
    else
      addToReply(messages, { toolCalls: [{ id: block.id, name: block.name, arguments: JSON.stringify(block.input) }] });
  }
}

function toMessages(request: MessagesRequest, checkItem: Validate, lowering: Lowering): Message[] {
  const system = request.system.map((block) => lowering.withoutBillingLine(block.text)).filter(Boolean);
  const messages = system.map((content): Message => ({ role: "system", content }));
  request.messages.forEach((item, at) => {
    const sent = checkItem(messageSchema, item, ["messages", at]);
    if (sent.role !== "assistant") messages.push(...fromUser(sent.role, sent.content, lowering));
    else addAssistant(messages, sent.content, lowering);
  });
  return messages;
}

function toTools(tool: z.output<typeof toolSchema>, at: number, lowering: Lowering): FunctionTool[] {
  if (tool.type && tool.type !== "custom") {
    lowering.ignoreTool(tool.type);
    return [];
  }
  if (!tool.name) throw invalid(`tools[${at}].name: a tool needs a name`);
  lowering.account(tool, [...Object.keys(toolSchema.shape), "cache_control"], "tools[].");
  return [functionTool(tool.name, tool.description, tool.input_schema)];
}

function toToolChoice(choice: MessagesRequest["tool_choice"]): ToolChoice {
  if (choice?.type === "tool") return { name: choice.name };
  return choice?.type === "any" ? "required" : (choice?.type ?? "auto");
}

export function readMessagesRequest(body: unknown, checkItem: Validate): { request: MessagesRequest; call: ModelCall } {
  const request = validate(requestSchema, body);
  const lowering = new Lowering();
  lowering.account(body as object, [...Object.keys(requestSchema.shape), "cache_control"]);
  // The model reasons as it likes.
  lowering.account(request.thinking, request.thinking?.type === "disabled" ? [] : ["type"], "thinking.");
  if (request.tool_choice?.disable_parallel_tool_use) lowering.ignore("tool_choice.disable_parallel_tool_use");
  lowering.account(request.output_config, ["format"], "output_config.");
  const format = request.output_config?.format ?? request.output_format;

  const call = lowering.finish({
    model: request.model,
    messages: toMessages(request, checkItem, lowering),
    tools: (request.tools ?? []).flatMap((tool, at) => toTools(tool, at, lowering)),
    toolChoice: toToolChoice(request.tool_choice),
    maxTokens: request.max_tokens,
    stop: request.stop_sequences,
    outputFormat: format ? { schema: format.schema } : undefined,
  });
  return { request, call };
}
