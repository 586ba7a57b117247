// The shape of an Anthropic Messages request. A field that a shape here lacks is counted as ignored.
import { z } from "zod";
import { byType, historySchema, listOrText, stopSchema, unsupported } from "../lowering.js";

/** What Anthropic's servers write about the work that they do themselves. */
const SERVER_BLOCK = /^(server_tool_use|mcp_tool_\w+|\w+_tool_result|container_upload|compaction)$/;

const refusalIn =
  (place: string) =>
  (type: string): string =>
    SERVER_BLOCK.test(type) ? "it belongs to work that Anthropic's servers do" : `${place} cannot hold it`;

/** Nothing depends on a cache marker, so it is dropped uncounted. */
const block = <Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) =>
  z.looseObject({ type: z.literal(type), cache_control: z.unknown().optional(), ...shape });
const blocks = <T>(item: z.ZodType<T>): z.ZodType<T[]> => listOrText(item, (text) => ({ type: "text", text }));
const unread = z.unknown().optional();
const optionalText = z.string().nullish();
const object = z.record(z.string(), z.unknown());

// The SDKs add `parsed_output` to a reply's text, and programs echo it.
const text = block("text", { text: z.string(), parsed_output: unread });
const image = block("image", { source: unread });
const textBlocks = blocks(byType([text], refusalIn("this field")));
const shown = [
  text,
  image,
  block("document", {
    source: z.object({
      type: z.string(),
      data: z.string().optional(),
      content: blocks(byType([text, image], refusalIn("a document"))),
    }),
    title: optionalText,
    context: optionalText,
  }),
  block("search_result", { source: z.string(), title: z.string(), content: textBlocks }),
  block("tool_reference", { tool_name: z.string() }),
  block("browser_state", { tabs: z.array(z.unknown()), state_changes: z.array(z.unknown()).nullish() }),
] as const;
export type ShownBlock = z.output<(typeof shown)[number]>;

const toolResult = block("tool_result", {
  tool_use_id: z.string(),
  content: blocks(byType(shown, refusalIn("a tool's result"))),
  is_error: z.boolean().nullish(),
  status: z.enum(["running", "completed", "failed"]).nullish(),
  toolset_name: unread,
});
export type ToolResult = z.output<typeof toolResult>;

export const toolSchema = z.looseObject({
  type: optionalText,
  name: z.string().min(1).optional(),
  description: optionalText,
  input_schema: unread,
  input_examples: z.array(z.unknown()).nullish(),
  defer_loading: z.boolean().nullish(),
  strict: z.boolean().nullish(),
  cache_control: unread,
  // Each of these belongs to one of the vendor's own tools.
  max_characters: z.number().nullish(),
  max_wait_seconds: z.number().nullish(),
  configs: z
    .record(z.string(), z.object({ enabled: z.boolean().nullish(), defer_loading: z.boolean().nullish() }).nullable())
    .nullish(),
});
export type Tool = z.output<typeof toolSchema>;

const reference = z.object({ type: z.literal("tool_reference"), name: z.string() });
const mcpReference = z.object({ type: z.enum(["mcp_tool_reference", "mcp_toolset_reference"]) });
const definition = z.object({ type: z.literal("tool_definition"), definition: toolSchema });
const toolChanges = [
  block("tool_addition", { tool: z.discriminatedUnion("type", [reference, mcpReference, definition]) }),
  block("tool_removal", { tool: z.discriminatedUnion("type", [reference, mcpReference]) }),
] as const;
export type ToolChange = z.output<(typeof toolChanges)[number]>;

const fromUser = [...shown, toolResult, ...toolChanges] as const;
const fromAssistant = [
  text,
  block("thinking", { thinking: z.string(), signature: unread }),
  block("redacted_thinking", { data: unread }),
  block("fallback", { from: unread, to: unread, trigger: unread }),
  block("tool_use", { id: z.string(), name: z.string(), input: object, toolset_name: optionalText, caller: unread }),
] as const;

export const BLOCK_FIELDS = new Map<string, string[]>(
  [...fromUser, ...fromAssistant].map(({ shape }) => [shape.type.value, Object.keys(shape)]),
);

export const messageSchema = z.discriminatedUnion("role", [
  z.object({
    role: z.enum(["user", "system"]),
    content: blocks(byType(fromUser, refusalIn("a user's or system message"))),
    clear_at: z.enum(["never", "next_user_message"]).nullish(),
    output_config: z.looseObject({ effort: optionalText }).nullish(),
  }),
  z.object({
    role: z.literal("assistant"),
    content: blocks(byType(fromAssistant, refusalIn("the assistant's message"))),
  }),
]);
export type SentMessage = z.output<typeof messageSchema>;

const oneAtATime = { disable_parallel_tool_use: z.boolean().nullish() };
const format = z.object({ type: z.literal("json_schema"), schema: object }).nullish();

export const requestSchema = z.object({
  model: optionalText,
  system: textBlocks,
  messages: historySchema,
  tools: z.array(toolSchema).nullish(),
  tool_choice: z
    .discriminatedUnion("type", [
      z.object({ type: z.enum(["auto", "any", "none"]), ...oneAtATime }),
      z.object({ type: z.literal("tool"), name: z.string(), ...oneAtATime }),
    ])
    .nullish(),
  mcp_servers: z.array(z.unknown()).nullish(),
  max_tokens: z.int().nonnegative().nullish(),
  stop_sequences: stopSchema,
  thinking: z.looseObject({ type: z.string() }).nullish(),
  output_config: z.looseObject({ format, effort: optionalText }).nullish(),
  output_format: format,
  resumption: z.looseObject({ token: unsupported("no reply of ours is paused") }).nullish(),
  compaction: unread,
  cache_control: unread,
  stream: z.boolean().nullish(),
});
export type MessagesRequest = z.output<typeof requestSchema>;

/** Read first, since a request that continues a thread can have no messages at all. */
export const threadSchema = z.object({ thread: z.object({ type: z.string() }).nullish() });
