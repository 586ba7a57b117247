// Lowers an OpenAI Responses request to the one message form.
import { z } from "zod";
import { type Validate, validate } from "../../../common/http/body.js";
import { isRecord } from "../../../common/json.js";
import type { Message, ModelCall } from "../../turn/types.js";
import type { Recall } from "../dialect.js";
import { addToReply, invalid, Lowering, listOrText } from "../lowering.js";
import { outputFormatOf, textFormatSchema } from "../openai-format.js";
import { recallItem, replyIdOf } from "./item-ids.js";
import { anyToolSchema, customArguments, flatName, ToolSet } from "./tools.js";

export const RESPONSE_ID_PREFIX = "resp_";
const MEDIA = { input_image: "image", input_audio: "audio", input_file: "file" } as const;

const part = z.discriminatedUnion("type", [
  z.object({ type: z.enum(["input_text", "output_text", "text", "reasoning_text", "summary_text"]), text: z.string() }),
  z.object({ type: z.literal("refusal"), refusal: z.string() }),
  z.object({ type: z.enum(["input_image", "input_audio", "input_file"]) }),
]);
const parts = listOrText(part, (text) => ({ type: "text", text }));
const id = z.string().nullish();
const called = { id, call_id: z.string(), name: z.string(), namespace: z.string().nullish() };

const itemSchema = z.preprocess(
  (item) =>
    isRecord(item) && item.type == null
      ? { ...item, type: "role" in item || !item.id ? "message" : "item_reference" }
      : item,
  z.discriminatedUnion("type", [
    z.object({ type: z.literal("item_reference"), id: z.string() }),
    z.object({
      type: z.literal("message"),
      id,
      role: z.enum(["system", "developer", "user", "assistant"]),
      content: parts,
    }),
    z.object({
      type: z.literal("reasoning"),
      id,
      encrypted_content: z.string().nullish(),
      content: parts,
      summary: parts,
    }),
    z.object({ type: z.literal("function_call"), ...called, arguments: z.string() }),
    z.object({ type: z.literal("custom_tool_call"), ...called, input: z.string() }),
    z.object({ type: z.enum(["function_call_output", "custom_tool_call_output"]), call_id: z.string(), output: parts }),
  ]),
);

const elsewhere = (instead: string): z.ZodType => z.null(`is not supported; ${instead}`).optional();

const requestSchema = z.object({
  model: z.string().nullish(),
  instructions: z.string().nullish(),
  input: listOrText(z.unknown(), (content) => ({ role: "user", content })),
  previous_response_id: z.string().nullish(),
  conversation: elsewhere("use previous_response_id"),
  prompt: elsewhere("send its text"),
  background: z.literal(false, "is not supported").nullish(),
  tools: z.array(anyToolSchema).nullish(),
  tool_choice: z
    .union(
      [
        z.enum(["auto", "none", "required"]),
        z.object({ type: z.enum(["function", "custom"]), name: z.string(), namespace: z.string().nullish() }),
      ],
      "must be auto, none, required, or one function or custom tool",
    )
    .nullish(),
  parallel_tool_calls: z.boolean().nullish(),
  max_output_tokens: z.int().positive().nullish(),
  reasoning: z.looseObject({ effort: z.string().nullish() }).nullish(),
  text: z.looseObject({ format: textFormatSchema.nullish() }).nullish(),
  /** Every reply can be continued, whatever this says. */
  store: z.boolean().nullish(),
  stream: z.boolean().nullish(),
});
export type ResponsesRequest = z.output<typeof requestSchema>;

function addItem(
  messages: Message[],
  item: Exclude<z.output<typeof itemSchema>, { type: "item_reference" }>,
  lowering: Lowering,
): void {
  const textOf = (list: z.output<typeof parts>): string =>
    list
      .map((each) => {
        if ("text" in each) return each.text;
        return "refusal" in each ? each.refusal : lowering.placeholder(MEDIA[each.type]);
      })
      .join("\n");

  const replyId = "id" in item ? replyIdOf(item.id) : undefined;

  if (item.type === "message") {
    const content = textOf(item.content);
    if (item.role === "assistant") addToReply(messages, { id: replyId, content });
    else messages.push({ role: item.role === "user" ? "user" : "system", content });
  } else if (item.type === "reasoning") {
    if (item.encrypted_content) lowering.ignore("reasoning.encrypted_content");
    addToReply(messages, { id: replyId, reasoning: textOf(item.content) || textOf(item.summary) });
  } else if ("output" in item) {
    messages.push({ role: "tool", toolCallId: item.call_id, content: textOf(item.output) });
  } else {
    const text = "input" in item ? customArguments(item.input) : item.arguments;
    addToReply(messages, {
      id: replyId,
      toolCalls: [{ id: item.call_id, name: flatName(item.name, item.namespace), arguments: text }],
    });
  }
}

function earlier(id: string | null | undefined, recall: Recall): readonly Message[] {
  if (!id) return [];
  const messages = id.startsWith(RESPONSE_ID_PREFIX)
    ? recall.conversation(id.slice(RESPONSE_ID_PREFIX.length))
    : undefined;
  if (!messages) throw invalid("previous_response_id: this session has no such response");
  return messages;
}

export function readResponsesRequest(
  body: unknown,
  recall: Recall,
  checkItem: Validate,
): { request: ResponsesRequest; tools: ToolSet; call: ModelCall } {
  const request = validate(requestSchema, body);
  const lowering = new Lowering();
  lowering.account(body as object, Object.keys(requestSchema.shape));
  lowering.account(request.reasoning, ["effort"], "reasoning.");
  lowering.account(request.text, ["format"], "text.");
  if (request.parallel_tool_calls === false) lowering.ignore("parallel_tool_calls");

  const { instructions } = request;
  const messages: Message[] = [
    ...(instructions ? [{ role: "system", content: instructions } as const] : []),
    ...earlier(request.previous_response_id, recall),
  ];
  const referenced = new Set<string>();
  for (const [at, raw] of request.input.entries()) {
    const item = checkItem(itemSchema, raw, ["input", at]);
    if (item.type !== "item_reference") {
      addItem(messages, item, lowering);
      continue;
    }
    const part = recallItem(item.id, recall);
    if (!part) throw invalid(`input[${at}].id: this session has no such item; send the item itself`);
    if (referenced.has(item.id)) throw invalid(`input[${at}].id: this item is already in the input`);
    referenced.add(item.id);
    addToReply(messages, part);
  }

  const tools = new ToolSet(request.tools ?? [], lowering);
  const choice = request.tool_choice ?? "auto";
  const call = lowering.finish({
    model: request.model,
    messages,
    tools: tools.shown,
    toolChoice: typeof choice === "string" ? choice : { name: flatName(choice.name, choice.namespace) },
    maxTokens: request.max_output_tokens,
    outputFormat: outputFormatOf(request.text?.format),
    reasoningEffort: request.reasoning?.effort ?? undefined,
    instructionsLength: instructions?.length ?? 0,
  });
  return { request, tools, call };
}
