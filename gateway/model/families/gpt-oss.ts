// gpt-oss: a reply is a series of messages, and each one's header says whether it is reasoning, text or a call.
import type { FinishReason, TextDelta, Warning } from "../../turn/types.js";
import type { Family, ParsedCall, ParseEnd, ParseOptions, ReplyParser, Segment } from "./family.js";
import { namedCall } from "./json-calls.js";
import { malformedCall, TRUNCATED_CALL } from "./tagged.js";

const [MESSAGE, END] = ["<|message|>", "<|end|>"];
const STOPS = ["<|return|>", "<|call|>"];

class HarmonyParser implements ReplyParser {
  readonly heldText = "";
  private state: "header" | "call" | TextDelta["type"] = "header";
  /** The header so far, or the call's arguments. */
  private buffer = "";
  private recipient = "";
  private messageIsNew = false;
  private readonly written = new Set<TextDelta["type"]>();
  private readonly calls: ParsedCall[] = [];
  private readonly warnings: Warning[] = [];

  constructor(private readonly options: ParseOptions) {}

  get inReasoning(): boolean {
    return this.state === "reasoning";
  }

  push({ isMarker, text }: Segment): TextDelta[] {
    if (isMarker && text === END) return this.endMessage();
    if (this.state === "text" || this.state === "reasoning") return this.write(this.state, text);
    if (isMarker && text === MESSAGE && this.state === "header") this.startMessage();
    else this.buffer += text;
    return [];
  }

  end(reason: FinishReason): ParseEnd {
    const wasCall = this.state === "call" || (this.state === "header" && this.buffer.includes("to="));
    if (reason === "length" && wasCall) this.warnings.push(TRUNCATED_CALL);
    return { deltas: reason === "length" ? [] : this.endMessage(), calls: this.calls, warnings: this.warnings };
  }

  private startMessage(): void {
    // The recipient can stand before the channel or after it.
    this.recipient = this.buffer.match(/to=(?:functions\.)?([^\s<]+)/)?.[1] ?? "";
    const isReasoning = /<\|channel\|>\s*analysis/.test(this.buffer);
    this.state = this.recipient && this.options.tools.length > 0 ? "call" : isReasoning ? "reasoning" : "text";
    this.buffer = "";
    this.messageIsNew = true;
  }

  private endMessage(): TextDelta[] {
    const { state, buffer } = this;
    this.state = "header";
    this.buffer = "";
    this.messageIsNew = true;
    const calls = state === "call" && namedCall(this.recipient, buffer);
    if (calls) {
      this.calls.push(...calls);
      return [];
    }
    if (state === "call") this.warnings.push(malformedCall("a call was not in the model's format"));
    // What never got past its header is all that the model said.
    return this.write("text", buffer);
  }

  private write(type: TextDelta["type"], text: string): TextDelta[] {
    if (!text) return [];
    const gap = this.messageIsNew && this.written.has(type) ? "\n" : "";
    this.messageIsNew = false;
    this.written.add(type);
    return [{ type, text: gap + text }];
  }
}

export const gptOss: Family = {
  name: "gpt-oss",
  stopTokens: STOPS,
  turnClosers: [...STOPS, END],
  markers: [MESSAGE, END],
  // The template's own end of message does it.
  reasoningClose: "",
  matches: (template) => template.includes("<|channel|>") && template.includes("<|call|>"),
  opensReasoning: () => false,
  forcedOpening: (choice) =>
    `<|channel|>commentary to=functions${choice === "required" ? "" : `.${choice.name} <|constrain|>json${MESSAGE}`}`,
  parser: (options) => new HarmonyParser(options),
};
