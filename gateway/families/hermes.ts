// Hermes, Qwen2.5, Qwen3 and other ChatML models: <think> for reasoning, and JSON inside <tool_call>.
import { isRecord, jsonMembers, tryParseJson } from "../../src/shared/json.js";
import type { FinishReason, TextDelta, ToolCall, Warning } from "../types.js";
import type { Family, ParseEnd, ParseOptions, ReplyParser, Segment } from "./family.js";

const THINK = "<think>";
const THINK_END = "</think>";
const CALL = "<tool_call>";
const CALL_END = "</tool_call>";

/** Keeps the arguments' own text, since parsing and printing them would round big integers and reorder keys. */
function readCall(body: string): Omit<ToolCall, "id"> | null {
  const call = tryParseJson(body);
  if (!isRecord(call) || typeof call.name !== "string" || !call.name || !isRecord(call.arguments)) return null;
  const members = Array.from(jsonMembers(body), ({ text }) => text);
  const key = members.findLastIndex((text, at) => at % 2 === 0 && JSON.parse(text) === "arguments");
  const text = members[key + 1];
  return text === undefined ? null : { name: call.name, arguments: text };
}

/**
 * Reasoning opens only at the start of a reply and runs to its closing marker, so a call inside unclosed reasoning
 * is reasoning. A marker out of place is text, and so is a call that does not parse: nothing is repaired.
 */
class HermesParser implements ReplyParser {
  private state: "start" | "reasoning" | "text" | "call";
  /** Whitespace that is dropped if a marker follows it, and sent if more text does. */
  private held = "";
  private afterMarker: boolean;
  private callBody = "";
  private readonly calls: Omit<ToolCall, "id">[] = [];
  private readonly warnings: Warning[] = [];

  constructor(private readonly options: ParseOptions) {
    this.state = options.startsInReasoning ? "reasoning" : "start";
    this.afterMarker = options.startsInReasoning;
  }

  get inReasoning(): boolean {
    return this.state === "reasoning";
  }

  get heldText(): string {
    return this.state === "text" || this.state === "start" ? this.held : "";
  }

  push({ isMarker, text }: Segment): TextDelta[] {
    const marker = isMarker ? text : null;
    if (this.state === "call") {
      if (marker === CALL_END) return this.closeCall();
      this.callBody += text;
    } else if (this.state === "start" && marker === THINK) {
      this.cross("reasoning");
    } else if (this.state === "reasoning" && marker === THINK_END) {
      // Only newlines are the format's own.
      const spaces = this.held.slice(0, this.held.split("").findLastIndex((char) => char !== "\n") + 1);
      this.cross("text");
      return spaces ? [{ type: "reasoning", text: spaces }] : [];
    } else if (this.state !== "reasoning" && marker === CALL && this.options.readsCalls) {
      this.state = "call";
      this.callBody = "";
    } else {
      return this.write(text);
    }
    return [];
  }

  end(reason: FinishReason): ParseEnd {
    let deltas: TextDelta[] = [];
    if (this.state === "call" && reason === "length") {
      this.warnings.push({ code: "truncated_tool_call", detail: "the token limit cut a call short" });
    } else if (this.state === "call") {
      deltas = this.malformed(CALL + this.callBody, "a call was never closed");
    } else if (this.held && !this.inReasoning && this.calls.length === 0) {
      deltas = [{ type: "text", text: this.held }];
    }
    return { deltas, calls: this.calls, warnings: this.warnings };
  }

  private cross(state: "reasoning" | "text"): void {
    this.state = state;
    this.held = "";
    this.afterMarker = true;
  }

  private closeCall(): TextDelta[] {
    this.state = "text";
    const call = readCall(this.callBody);
    if (!call) return this.malformed(CALL + this.callBody + CALL_END, "a call was not JSON with a name and arguments");
    this.calls.push(call);
    this.held = "";
    return [];
  }

  private malformed(text: string, detail: string): TextDelta[] {
    this.warnings.push({ code: "malformed_tool_call", detail });
    return this.write(text);
  }

  private write(piece: string): TextDelta[] {
    const fresh = this.afterMarker ? piece.replace(/^\n+/, "") : piece;
    if (fresh) this.afterMarker = false;
    const visible = fresh.trimEnd();
    if (!visible) {
      this.held += fresh;
      return [];
    }
    const text = this.held + visible;
    this.held = fresh.slice(visible.length);
    if (this.state === "start") this.state = "text";
    return [{ type: this.state === "reasoning" ? "reasoning" : "text", text }];
  }
}

export const hermes: Family = {
  name: "hermes",
  endOfTurn: "<|im_end|>",
  markers: [THINK, THINK_END, CALL, CALL_END],
  reasoningClose: `\n${THINK_END}\n\n`,
  // Qwen3-Coder is ChatML too, but writes its calls as XML.
  matches: (template) => template.includes("<|im_start|>") && !template.includes("<function="),
  opensReasoning: (promptEnd) => promptEnd.trimEnd().endsWith(THINK),
  forcedOpening: (choice) =>
    choice === "required" ? `${CALL}\n` : `${CALL}\n{"name": ${JSON.stringify(choice.name)}, "arguments":`,
  parser: (options) => new HermesParser(options),
};
