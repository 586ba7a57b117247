import { randomId } from "../../src/shared/digest.js";
import { InputError, messageOf } from "../../src/shared/errors.js";
import { isRecord, tryParseObject } from "../../src/shared/json.js";
import { GatewayError } from "../errors.js";
import type { Conversation, Message } from "../types.js";
import { compileJinja, type Render } from "./jinja.js";

export interface TemplateSource {
  readonly chat: string;
  /** Some models ship a second template for requests with tools. */
  readonly toolUse: string;
  /** `bos_token` and the like. */
  readonly tokens: Readonly<Record<string, string>>;
}

function forTemplate(message: Message): Record<string, unknown> {
  const { role, content } = message;
  if (message.role !== "assistant")
    return {
      role,
      content,
      ...(message.name !== undefined && { name: message.name }),
      ...(message.role === "tool" && { tool_call_id: message.toolCallId }),
    };
  const calls = message.toolCalls.map(({ id, name, arguments: text }) => ({
    id,
    type: "function",
    function: { name, arguments: tryParseObject(text) ?? text },
  }));
  return {
    role,
    content,
    ...(message.reasoning && { reasoning_content: message.reasoning }),
    ...(calls.length > 0 && { tool_calls: calls }),
  };
}

function mapStrings(value: unknown, change: (text: string) => string): unknown {
  if (typeof value === "string") return change(value);
  if (Array.isArray(value)) return value.map((item) => mapStrings(item, change));
  if (!isRecord(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [change(key), mapStrings(item, change)]));
}

/** The model's own Jinja chat template. `shield` is applied to every string that came from the agent. */
export class ChatTemplate {
  /** False when the template ignores the tool list, so the model never learns of it. */
  readonly rendersTools: boolean;
  private readonly chat: Render;
  private readonly toolUse: Render;
  private readonly anchor = `reply${randomId()}`;

  constructor(
    private readonly source: TemplateSource,
    private readonly shield: (text: string) => string,
  ) {
    try {
      this.chat = compileJinja(source.chat);
      this.toolUse = compileJinja(source.toolUse);
      const parameters = { type: "object", properties: { text: { type: "string", description: "Text." } } };
      const tools = [{ type: "function", function: { name: this.anchor, description: "A tool.", parameters } }];
      const trial = this.render({ messages: [{ role: "user", content: "Hello" }], tools, templateArgs: {} });
      this.rendersTools = trial.includes(this.anchor);
    } catch (error) {
      throw new InputError(`--model: its chat template cannot be used: ${messageOf(error)}`);
    }
  }

  /** The whole conversation, ending with the generation prompt. */
  render({ messages, tools, templateArgs }: Conversation): string {
    const offered = tools.length > 0;
    try {
      const context = { ...templateArgs, messages: messages.map(forTemplate), tools: offered ? tools : null };
      return (offered ? this.toolUse : this.chat)({
        ...(mapStrings(context, this.shield) as Record<string, unknown>),
        ...this.source.tokens,
        add_generation_prompt: true,
      });
    } catch (error) {
      throw new GatewayError("invalid_request", `the model's chat template rejected the messages: ${messageOf(error)}`);
    }
  }

  /**
   * What the template writes after a reply's last word, when these messages follow it: the end of that turn, the
   * messages and the generation prompt. Null when the template does not show earlier replies as they were.
   */
  renderAfterReply(following: Conversation): string | null {
    const messages: Message[] = [
      { role: "user", content: "Hello" },
      { role: "assistant", content: this.anchor, reasoning: "", toolCalls: [] },
      ...following.messages,
    ];
    const [, after, ...repeats] = this.render({ ...following, messages }).split(this.anchor);
    return after === undefined || repeats.length > 0 ? null : after;
  }
}
