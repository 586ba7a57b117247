// Lowers the items of a Responses request's input.
import { z } from "zod";
import { isRecord } from "../../../common/json.js";
import type { Message, ToolCall } from "../../turn/types.js";
import type { Recall } from "../dialect.js";
import { addToReply, byType, flatName, invalid, type Lowering, listOrText } from "../lowering.js";
import { textFormatSchema } from "../openai-format.js";
import { mediaSchema, mediaText } from "../openai-media.js";
import { customArguments } from "../openai-tools.js";
import { clientArguments, clientCallSchemas, commandResult, commandResultSchema } from "./client-tools.js";
import { recallItem, replyIdOf } from "./item-ids.js";
import { type AnyTool, anyToolSchema, type ToolSet } from "./tools.js";

const MEDIA = {
  input_image: "image",
  input_audio: "audio",
  input_file: "file",
  input_video_reference: "video",
} as const;

const part = byType(
  [
    z.object({
      type: z.enum(["input_text", "output_text", "text", "reasoning_text", "summary_text"]),
      text: z.string(),
    }),
    z.object({ type: z.literal("refusal"), refusal: z.string() }),
    mediaSchema.extend({ type: z.enum(["input_image", "input_audio", "input_file", "input_video_reference"]) }),
  ],
  () => "the model reads only text",
);
const parts = listOrText(part, (text) => ({ type: "text", text }));
const id = z.string().nullish();
const called = { id, call_id: z.string(), name: z.string(), namespace: z.string().nullish() };
const tools = z.array(anyToolSchema);

/** They stand in the request, or in an item that outranks it. */
export const settingsSchema = z.object({
  reasoning: z.looseObject({ effort: z.string().nullish() }).nullish(),
  text: z.looseObject({ format: textFormatSchema.nullish() }).nullish(),
});
export type Settings = z.output<typeof settingsSchema>;

function whyRefused(type: string): string {
  if (type.startsWith("compaction")) return "only OpenAI's servers compact a history; summarise it in the agent";
  if (/^(computer|video)_/.test(type)) return "the model reads only text, so it is not shown that tool";
  return "it belongs to a tool or a feature that OpenAI's servers run";
}

/** A message and a reference can leave their type out. */
function withType(item: unknown): unknown {
  if (!isRecord(item) || item.type != null) return item;
  return { ...item, type: "role" in item || !item.id ? "message" : "item_reference" };
}

export const itemSchema = z.preprocess(
  withType,
  byType(
    [
      z.object({
        type: z.literal("message"),
        id,
        role: z.enum(["system", "developer", "user", "assistant"]),
        content: parts,
      }),
      z.object({ type: z.literal("reasoning"), id, encrypted_content: id, content: parts, summary: parts }),
      z.object({ type: z.literal("item_reference"), id: z.string() }),
      z.object({ type: z.literal("function_call"), ...called, arguments: z.string() }),
      z.object({ type: z.literal("custom_tool_call"), ...called, input: z.string() }),
      ...clientCallSchemas,
      z.object({ type: z.literal("tool_search_call"), id, call_id: id, arguments: z.unknown().optional() }),
      z.object({
        type: z.enum(["function_call_output", "custom_tool_call_output"]),
        call_id: z.string(),
        output: parts,
      }),
      z.object({ type: z.literal("shell_call_output"), call_id: z.string(), output: z.array(commandResultSchema) }),
      // The SDK's type names the call in `id`, and its agents do so in `call_id`.
      z.object({ type: z.literal("local_shell_call_output"), id, call_id: id, output: z.string() }),
      z.object({ type: z.literal("apply_patch_call_output"), call_id: z.string(), status: z.string(), output: parts }),
      z.object({ type: z.literal("tool_search_output"), call_id: id, tools }),
      z.object({ type: z.literal("additional_tools"), tools }),
      settingsSchema.extend({ type: z.literal("configuration_update") }),
    ],
    whyRefused,
  ),
);
type Item = z.output<typeof itemSchema>;

/** Gathers what the items hold, in their order. */
export class InputReader {
  readonly addedTools: AnyTool[][] = [];
  readonly updates: Settings[] = [];
  private readonly referenced = new Set<string>();
  private hasRecalledCall = false;

  constructor(
    readonly messages: Message[],
    private readonly tools: ToolSet,
    private readonly recall: Recall,
    private readonly lowering: Lowering,
  ) {}

  /** The items so far have done more than add messages, or needed the session's replies. */
  get hasState(): boolean {
    return this.hasRecalledCall || this.addedTools.length + this.updates.length + this.referenced.size > 0;
  }

  add(item: Item, at: number): void {
    switch (item.type) {
      case "message": {
        const content = this.textOf(item.content, item.role);
        if (item.role === "assistant") addToReply(this.messages, { id: replyIdOf(item.id), content });
        else this.messages.push({ role: item.role === "user" ? "user" : "system", content });
        break;
      }
      case "reasoning": {
        if (item.encrypted_content) this.lowering.ignore("reasoning.encrypted_content");
        const reasoning = this.textOf(item.content, "assistant") || this.textOf(item.summary, "assistant");
        addToReply(this.messages, { id: replyIdOf(item.id), reasoning });
        break;
      }
      case "item_reference":
        this.addReferenced(item.id, at);
        break;
      case "function_call":
      case "custom_tool_call": {
        const text = "input" in item ? customArguments(item.input) : item.arguments;
        this.addCall(item.id, { id: item.call_id, name: flatName(item.name, item.namespace), arguments: text });
        break;
      }
      case "shell_call":
      case "local_shell_call":
      case "apply_patch_call": {
        const name = item.type.slice(0, -"_call".length);
        this.addCall(item.id, { id: item.call_id, name, arguments: clientArguments(item) });
        break;
      }
      // A search that OpenAI's servers ran has no call id, and only its tools matter.
      case "tool_search_call":
        if (item.call_id)
          this.addCall(item.id, {
            id: item.call_id,
            name: "tool_search",
            arguments: JSON.stringify(item.arguments ?? {}),
          });
        break;
      case "tool_search_output": {
        const names = this.addTools(item.tools, ["input", at, "tools"]);
        if (item.call_id) this.addResult(item.call_id, `Tools found: ${names.join(", ") || "none"}`);
        break;
      }
      case "function_call_output":
      case "custom_tool_call_output":
        this.addResult(item.call_id, this.textOf(item.output, "tool"));
        break;
      case "shell_call_output":
        this.addResult(item.call_id, item.output.map(commandResult).join("\n"));
        break;
      case "local_shell_call_output":
        this.addResult(item.call_id ?? this.callIdOf(item.id, at), item.output);
        break;
      case "apply_patch_call_output":
        this.addResult(item.call_id, `[${item.status}]\n${this.textOf(item.output, "tool")}`.trimEnd());
        break;
      case "additional_tools":
        this.addTools(item.tools, ["input", at, "tools"]);
        break;
      case "configuration_update":
        this.updates.push(item);
        break;
      default:
        item satisfies never;
    }
  }

  /** Templates show tools in one place, so those that come later join the list. */
  addTools(tools: AnyTool[], path: PropertyKey[]): string[] {
    this.addedTools.push(tools);
    return this.tools.add(tools, path);
  }

  private addReferenced(itemId: string, at: number): void {
    const part = recallItem(itemId, this.recall);
    if (!part) throw invalid(`input[${at}].id: this session has no such item; send the item itself`);
    // Repeats would let a small body stand for a huge one.
    if (this.referenced.has(itemId)) throw invalid(`input[${at}].id: this item is already in the input`);
    this.referenced.add(itemId);
    addToReply(this.messages, part);
  }

  private addCall(itemId: string | null | undefined, call: ToolCall): void {
    addToReply(this.messages, { id: replyIdOf(itemId), toolCalls: [call] });
  }

  private addResult(toolCallId: string, content: string): void {
    this.messages.push({ role: "tool", toolCallId, content });
  }

  /** From the id of a call, or of its item. */
  private callIdOf(anyId: string | null | undefined, at: number): string {
    if (!anyId) throw invalid(`input[${at}].call_id: it must name the call`);
    this.hasRecalledCall = true;
    return recallItem(anyId, this.recall)?.toolCalls?.[0]?.id ?? anyId;
  }

  private textOf(list: z.output<typeof parts>, role: string): string {
    return list
      .map((each) => {
        if ("text" in each) return each.text;
        return "refusal" in each ? each.refusal : mediaText(MEDIA[each.type], each, role, this.lowering);
      })
      .join("\n");
  }
}
