// Lowers the messages of an Anthropic Messages request.
import { isRecord } from "../../../common/json.js";
import type { Message, ToolCall } from "../../turn/types.js";
import { LoweredItems } from "../lowered-items.js";
import { addToReply, flatName, type Lowering } from "../lowering.js";
import { BLOCK_FIELDS, type SentMessage, type ShownBlock, type ToolResult } from "./schema.js";
import type { ToolSet } from "./tools.js";

/** Of a call's name and arguments, where a late result says which call it is for. */
const MAX_CALL_LABEL = 200;

const labelled = (fields: Readonly<Record<string, string | null | undefined>>): string[] =>
  Object.entries(fields).flatMap(([label, value]) => (value ? [`${label}: ${value}`] : []));

class LoweredMessages extends LoweredItems {}

export class History {
  readonly messages: Message[] = [];
  /** What the latest system message that names an effort asks for. */
  effort: string | undefined;
  /** A message has changed the tools, or depends on later ones. */
  private hasState = false;
  private readonly calls = new Map<string, ToolCall>();
  /** The messages whose calls those are. */
  private indexed = 0;
  /** The calls whose first result said that more would come, as the model would know them. */
  private readonly running = new Map<string, string>();

  constructor(
    private readonly tools: ToolSet,
    private readonly lowering: Lowering,
  ) {}

  addSystemPrompt(blocks: readonly ShownBlock[]): void {
    for (const block of blocks) {
      const content = this.lowering.withoutBillingLine(this.textOf(block, "system"));
      if (content) this.messages.push({ role: "system", content });
    }
  }

  addAll(items: readonly unknown[], checked: (item: unknown, at: number) => SentMessage): void {
    const lastUser = items.findLastIndex((item) => isRecord(item) && item.role === "user");
    this.lowering.each(LoweredMessages, items, this.messages, (item, at) => {
      const message = checked(item, at);
      if (message.role === "assistant") this.addAssistant(message);
      else this.addUser(message, message.clear_at === "next_user_message" && at < lastUser);
      this.hasState ||= message.role !== "assistant" && message.clear_at === "next_user_message";
      return !this.hasState && this.effort === undefined && this.running.size === 0;
    });
  }

  /** Each result is a message of its own, and they come before the text that was sent with them. */
  private addUser(message: Exclude<SentMessage, { role: "assistant" }>, isCleared: boolean): void {
    const { role, content, output_config: config } = message;
    const texts: string[] = [];
    for (const block of content) {
      if (block.type === "tool_result") texts.push(...this.addResult(block));
      else if (block.type === "tool_addition" || block.type === "tool_removal") this.changingTools().change(block);
      else texts.push(this.textOf(block, role));
    }
    this.effort = config?.effort ?? this.effort;
    this.lowering.account(config, ["effort"], "messages[].output_config.");
    const isSaid = texts.length > 0 || (content.length === 0 && !config);
    if (isSaid && !isCleared) this.messages.push({ role, content: texts.join("\n") });
  }

  /** A template has a place for one result of each call, so a later one is given back as the user's text. */
  private addResult(block: ToolResult): string[] {
    const { tool_use_id: id, status } = block;
    this.account(block);
    let output = this.textOfAll(block.content, "tool");
    if (block.is_error || status === "failed") {
      if (output) this.lowering.ignore(status === "failed" ? "tool_result.status" : "tool_result.is_error");
      else output = "[failed]";
    }
    if (status === "running") output = `[still running]\n${output}`;

    const label = this.running.get(id);
    if (label !== undefined) return [`[a later result of ${label}]\n${output}`];
    if (status === "running") {
      const call = this.callWith(id);
      this.running.set(id, (call ? `${call.name} ${call.arguments}` : id).slice(0, MAX_CALL_LABEL));
    }
    this.messages.push({ role: "tool", toolCallId: id, content: output });
    return [];
  }

  private addAssistant({ content }: Extract<SentMessage, { role: "assistant" }>): void {
    addToReply(this.messages, {});
    for (const block of content) {
      this.account(block);
      if (block.type === "text") addToReply(this.messages, { content: block.text });
      else if (block.type === "thinking") addToReply(this.messages, { reasoning: block.thinking });
      else if (block.type !== "tool_use") this.lowering.ignore(block.type);
      else {
        const name = flatName(block.name, block.toolset_name);
        const call = { id: block.id, name, arguments: JSON.stringify(block.input) };
        addToReply(this.messages, { toolCalls: [call] });
      }
    }
  }

  private callWith(id: string): ToolCall | undefined {
    for (const message of this.messages.slice(this.indexed))
      if (message.role === "assistant") for (const call of message.toolCalls) this.calls.set(call.id, call);
    // More can join the last.
    this.indexed = Math.max(this.messages.length - 1, 0);
    return this.calls.get(id);
  }

  private changingTools(): ToolSet {
    this.hasState = true;
    return this.tools;
  }

  private textOfAll(blocks: readonly ShownBlock[], role: string): string {
    return blocks.map((block) => this.textOf(block, role)).join("\n");
  }

  private textOf(block: ShownBlock, role: string): string {
    this.account(block);
    switch (block.type) {
      case "text":
        return block.text;
      case "image": {
        const { data, url } = isRecord(block.source) ? block.source : {};
        return this.lowering.image({ base64: data, url }, role);
      }
      case "document": {
        const { type, data = "", content } = block.source;
        const isText = type === "text" || type === "content";
        const body = isText ? data + this.textOfAll(content, role) : this.lowering.placeholder("file");
        return [...labelled({ Title: block.title, Context: block.context }), body].join("\n");
      }
      case "search_result":
        return [...labelled({ Source: block.source, Title: block.title }), this.textOfAll(block.content, role)].join(
          "\n",
        );
      case "browser_state":
        return JSON.stringify({ tabs: block.tabs, state_changes: block.state_changes ?? undefined });
      case "tool_reference":
        this.changingTools().load(block.tool_name);
        return `[tool ${block.tool_name}]`;
    }
  }

  private account(block: { readonly type: string }): void {
    this.lowering.account(block, BLOCK_FIELDS.get(block.type) ?? [], `${block.type}.`);
  }
}
