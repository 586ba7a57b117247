// What every dialect does alike on the way to the one message form.
import { z } from "zod";
import { ApiError } from "../../common/http/errors.js";
import { dataOfUrl } from "../../common/images.js";
import { isRecord } from "../../common/json.js";
import { withResultsInOrder } from "../turn/messages.js";
import type { AssistantMessage, Memory, Message, ModelCall, ToolChoice, Warning } from "../turn/types.js";
import { CallImages, type ReadImage } from "./images.js";
import type { LoweredItems } from "./lowered-items.js";
import type { Json } from "./wire.js";

export const MAX_MESSAGES = 20_000;
const MAX_CALLS_IN_REPLY = 10_000;
/** Bounds what one request can add to a session's warnings. */
const MAX_WARNINGS = 64;
/** Claude Code opens its system prompt with this line, and changes its value from call to call. */
const BILLING_LINE = /^x-anthropic-billing-header:.*\n*/;
const SAMPLING_FIELDS = new Set(
  "temperature top_p top_k min_p seed presence_penalty frequency_penalty repetition_penalty logit_bias".split(" "),
);

/** A request's messages, each of which is checked as it is lowered. */
export const historySchema = z.unknown().transform((value, context): unknown[] => {
  // A list's own schema would visit every item.
  if (Array.isArray(value) && value.length > 0 && value.length <= MAX_MESSAGES) return value;
  const { error } = z.array(z.unknown()).min(1).max(MAX_MESSAGES).safeParse(value);
  for (const { message } of error?.issues ?? []) context.addIssue({ code: "custom", message });
  return z.NEVER;
});

/** A list, which may be left out, or be written as one string. */
export const listOrText = <T>(item: z.ZodType<T>, fromText: (text: string) => unknown): z.ZodType<T[]> =>
  z.preprocess(
    (value) => (typeof value === "string" ? [fromText(value)] : (value ?? [])),
    z.array(item, "must be a string or a list").max(MAX_MESSAGES),
  );

export const stopSchema = z.preprocess(
  (value) => (typeof value === "string" ? [value] : (value ?? [])),
  z.array(z.string().min(1).max(1000)).max(64),
);

/** A field that is refused when it is set, unless to the value that asks for nothing. */
export const unsupported = (reason: string, harmless: false | "" | null = null): z.ZodType =>
  z.literal(harmless, `is not supported; ${reason}`).nullish();

type Members = readonly [z.core.$ZodTypeDiscriminable, ...z.core.$ZodTypeDiscriminable[]];

/** A union that refuses any other `type` by its name, and says why. */
export function byType<M extends Members>(members: M, reason: (type: string) => string): z.ZodDiscriminatedUnion<M> {
  return z.discriminatedUnion("type", members, {
    error({ input }) {
      const type = isRecord(input) && input.type;
      return typeof type === "string" ? `${type.slice(0, 100)} is not supported; ${reason(type)}` : undefined;
    },
  });
}

export const invalid = (message: string): ApiError => new ApiError("invalid_request", message);

const NO_REPLY: AssistantMessage = { role: "assistant", content: "", reasoning: "", toolCalls: [] };

/** For APIs in which one reply can be several items. Items that name two replies, or follow a recalled one, stay apart. */
export function addToReply(
  messages: Message[],
  { id, content = "", reasoning = "", toolCalls = [] }: Partial<AssistantMessage>,
): void {
  const last = messages.at(-1);
  const joins = last?.role === "assistant" && !("finishReason" in last) && (last.id ?? id) === (id ?? last.id);
  const before = joins ? (messages.pop() as AssistantMessage) : NO_REPLY;
  if (before.toolCalls.length >= MAX_CALLS_IN_REPLY) throw invalid(`a reply holds over ${MAX_CALLS_IN_REPLY} calls`);
  messages.push({
    role: "assistant",
    content: before.content + content,
    reasoning: before.reasoning + reasoning,
    toolCalls: before.toolCalls.concat(toolCalls),
    id: id ?? before.id,
  });
}

export function canContinue(messages: readonly Message[]): boolean {
  const last = messages.at(-1);
  return last?.role === "assistant" && last.toolCalls.length === 0;
}

/** Takes off the last message, which the reply is to continue. */
export function splitPrefill(
  messages: readonly Message[],
  lowering: Lowering,
): Pick<CallParts, "messages" | "prefill"> {
  if (!canContinue(messages))
    throw invalid("only a last message from the assistant, with no tool calls, can be continued");
  const last = messages.at(-1) as AssistantMessage;
  if (last.reasoning) lowering.ignore("the reasoning of a prefilled reply");
  return { messages: messages.slice(0, -1), prefill: last.content || undefined };
}

export interface FunctionTool {
  readonly type: "function";
  readonly function: { readonly name: string };
}

/** The model knows no namespaces. */
export const flatName = (name: string, namespace?: string | null): string =>
  namespace ? `${namespace}__${name}` : name;

export function functionTool(name: string, description: string | null | undefined, parameters: unknown): FunctionTool {
  const definition = { name, ...(description != null && { description }), ...(parameters != null && { parameters }) };
  return { type: "function", function: definition };
}

/**
 * Templates reject, move or drop any system message but the first. Moving one would rewrite the prefix, so a later one
 * stays where it stands, as the user's text.
 */
function withOneSystemMessage(messages: readonly Message[]): readonly Message[] {
  const firstOther = messages.findIndex(({ role }) => role !== "system");
  if (firstOther >= 0 && firstOther <= 1 && messages.findLastIndex(({ role }) => role === "system") < 1)
    return messages;
  const leading = firstOther < 0 ? messages : messages.slice(0, firstOther);
  const rest = messages
    .slice(leading.length)
    .map((message): Message => (message.role === "system" ? { ...message, role: "user" } : message));
  const [first] = leading;
  return first ? [{ ...first, content: leading.map(({ content }) => content).join("\n") }, ...rest] : rest;
}

type Optional =
  | "templateArgs"
  | "stop"
  | "instructionsLength"
  | "outputFormat"
  | "prefill"
  | "reasoningEffort"
  | "allowedTools"
  | "singleCall"
  | "addedTools";

export interface CallParts extends Partial<Pick<ModelCall, Optional>> {
  readonly model: string | null | undefined;
  readonly messages: readonly Message[];
  readonly tools: readonly FunctionTool[];
  readonly toolChoice: ToolChoice;
  readonly maxTokens: number | null | undefined;
}

/** A choice that leaves one tool, or none, is put in the form that the prompt can force. */
function lowerChoice({ tools, toolChoice, allowedTools }: CallParts): Pick<ModelCall, "toolChoice" | "allowedTools"> {
  const names = new Set(tools.map((tool) => tool.function.name));
  const allowed = [...new Set(typeof toolChoice === "object" ? [toolChoice.name] : (allowedTools ?? names))].sort();
  const [name] = allowed;
  if (allowed.some((each) => !names.has(each)) || (toolChoice === "required" && name === undefined))
    throw invalid("tool_choice: it asks for a tool that is not in tools");
  if (!allowedTools || allowed.length === names.size) return { toolChoice, allowedTools: undefined };
  if (name === undefined) return { toolChoice: "none", allowedTools: undefined };
  if (toolChoice === "required" && allowed.length === 1) return { toolChoice: { name }, allowedTools: allowed };
  return { toolChoice, allowedTools: allowed };
}

export type MediaKind = "image" | "audio" | "video" | "file";

/** As a request has it, unchecked. */
interface ImageSource {
  readonly base64?: unknown;
  readonly url?: unknown;
}

/** Collects what a request asks for and does not get, so that nothing is dropped silently. */
export class Lowering {
  private readonly warnings = new Map<string, Warning>();
  private readonly askedSampling: Json = {};
  private readonly omitted: string[] = [];
  private readonly images: CallImages | undefined;

  /** Set while an item of a history is lowered, until one has had an effect that is not noted there. */
  private noting: { readonly known: LoweredItems; at: number } | undefined;

  constructor(
    readImage?: ReadImage,
    private readonly memory?: Memory,
  ) {
    this.images = readImage && new CallImages(readImage);
  }

  /**
   * Has `lower` add each item of a history to `messages`, but for those that the conversation's last call began with.
   * `lower` gives whether the items so far have left nothing to later ones but their messages, and depend on nothing
   * but themselves. `kind` is the dialect's own.
   */
  each(
    kind: new () => LoweredItems,
    items: readonly unknown[],
    messages: Message[],
    lower: (item: unknown, at: number) => boolean,
  ): void {
    // The first item could join a reply that stands before it.
    const known = messages.at(-1)?.role === "assistant" ? undefined : this.memory?.(kind);
    const done = known?.resume(items, messages, ({ code, detail }) => this.warn(code, detail)) ?? 0;
    this.noting = known && { known, at: done };
    for (let at = done; at < items.length; at++) {
      if (this.noting) this.noting.at = at;
      if (lower(items[at], at)) this.noting?.known.checkpoint(at + 1);
    }
    this.noting = undefined;
  }

  get showsImages(): boolean {
    return this.images !== undefined;
  }

  ignore(field: string): void {
    this.warn("ignored_field", field);
  }

  /** A tool that the vendor's servers would run. The model is not shown it. */
  ignoreTool(type: string): void {
    this.warn("ignored_tool", type);
  }

  /** Gives the text that stands in the prompt for an image or the like. */
  placeholder(kind: MediaKind): string {
    this.warn("media_replaced", kind);
    return `[${kind} omitted]`;
  }

  /** Gives the text that stands for an image in a message of this role. Templates have no place for one in the others. */
  image({ base64, url }: ImageSource, role: string): string {
    if (!this.images || !["user", "tool", "function"].includes(role)) return this.placeholder("image");
    const data = base64 ?? (typeof url === "string" ? dataOfUrl(url) : undefined);
    if (typeof data !== "string") {
      // The policy can bring this about, as with a link that it passes to a tool, so the episode goes on.
      this.warn("image_not_inline", "an image came as a URL or a file's id, and those are never fetched");
      return "[image omitted]";
    }
    this.noting = undefined;
    return this.images.add(data);
  }

  /** Names the messages that come from the store, and not from the request. */
  inherit(messages: readonly Message[]): void {
    this.images?.inherit(messages);
  }

  withoutBillingLine(text: string): string {
    const [line = ""] = text.match(BILLING_LINE) ?? [];
    if (!line) return text;
    this.noting = undefined;
    this.omitted.push(line);
    return text.slice(line.length);
  }

  /** Accounts for each field that is set and not honoured. */
  account(fields: object | null | undefined, honoured: readonly string[], prefix = ""): void {
    for (const [field, value] of Object.entries(fields ?? {})) {
      if (value == null || honoured.includes(field) || (Array.isArray(value) && value.length === 0)) continue;
      const name = field.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
      if (SAMPLING_FIELDS.has(name)) [this.askedSampling[name], this.noting] = [value, undefined];
      else this.ignore(prefix + field);
    }
  }

  finish(parts: CallParts): ModelCall {
    const { model, messages, maxTokens, ...others } = parts;
    if (messages.length === 0) throw invalid("the request holds no message");
    if (messages.at(-1)?.role === "assistant" && !("prefill" in parts))
      this.ignore("a prefilled reply, which is closed before a new one starts");
    const marked = this.images?.marked(messages);
    return {
      model: model ?? "policy",
      messages: withResultsInOrder(withOneSystemMessage(marked?.messages ?? messages)),
      ...(marked && { images: marked.images }),
      maxTokens: maxTokens ?? null,
      templateArgs: {},
      stop: [],
      instructionsLength: 0,
      ...others,
      ...lowerChoice(parts),
      label: null,
      askedSampling: this.askedSampling,
      omitted: this.omitted,
      warnings: [...this.warnings.values()],
    };
  }

  private warn(code: string, detail: string): void {
    if (this.warnings.size === MAX_WARNINGS) this.noting = undefined;
    else this.warnings.set(code + detail, { code, detail: detail.slice(0, 100) });
    this.noting?.known.noteWarning(code + detail, this.noting.at, { code, detail });
  }
}
