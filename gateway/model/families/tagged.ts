// The parser of every family that sets reasoning and calls between markers.
import type { FinishReason, TextDelta, Warning } from "../../turn/types.js";
import type { Family, ParsedCall, ParseEnd, ParseOptions, ReplyParser, Segment } from "./family.js";

export interface CallSyntax {
  readonly open: string;
  readonly otherOpen?: string;
  /** With none, a call runs to the next one or to the end of the reply. */
  readonly close?: string;
  /** Markers around the whole list of calls, which carry nothing. */
  readonly section?: readonly string[];
  /** A reply that starts with this character may be a call, with no marker. */
  readonly bareStart?: string;
  /** Its templates refuse a reply with a second call. */
  readonly single?: boolean;
  /** Null for a body that is not well formed. */
  read(body: string, tools: readonly unknown[]): ParsedCall[] | null;
}

export interface Syntax {
  readonly reasoning: readonly [open: string, close: string];
  /** A reply's first newlines are the format's own. */
  readonly startsWithNewline?: boolean;
  readonly calls?: CallSyntax;
}

export const THINK = ["<think>", "</think>"] as const;

export const malformedCall = (detail: string): Warning => ({ code: "malformed_tool_call", detail });
export const TRUNCATED_CALL: Warning = { code: "truncated_tool_call", detail: "the token limit cut a call short" };

/**
 * Reasoning opens only at the start of a reply and runs to its closing marker, so a call inside unclosed reasoning
 * is reasoning. A marker out of place is text, and so is a call that does not parse: nothing is repaired.
 */
class TaggedParser implements ReplyParser {
  private state: "start" | "reasoning" | "text" | "call";
  /** Whitespace that is dropped if a marker follows it, and sent if more text does. */
  private held = "";
  private afterMarker: boolean;
  private sawCallMarker = false;
  private call = { opener: "", body: "" };
  private readonly callSyntax: CallSyntax | undefined;
  private readonly calls: ParsedCall[] = [];
  private readonly warnings: Warning[] = [];

  constructor(
    private readonly syntax: Syntax,
    private readonly options: ParseOptions,
  ) {
    this.state = options.startsInReasoning ? "reasoning" : "start";
    this.afterMarker = options.startsInReasoning || Boolean(syntax.startsWithNewline);
    this.callSyntax = options.tools.length > 0 ? syntax.calls : undefined;
  }

  get inReasoning(): boolean {
    return this.state === "reasoning";
  }

  get heldText(): string {
    return this.state === "text" || this.state === "start" ? this.held : "";
  }

  push({ isMarker, text }: Segment): TextDelta[] {
    const marker = isMarker ? text : null;
    const { callSyntax: calls } = this;
    if (this.state === "call") return this.continueCall(text, marker);
    this.sawCallMarker ||= marker === calls?.open;
    if (this.state === "reasoning") return marker === this.syntax.reasoning[1] ? this.endReasoning() : this.write(text);

    if (this.state === "start" && marker === this.syntax.reasoning[0]) this.cross("reasoning");
    else if (marker === calls?.open || marker === calls?.otherOpen) this.startCall(marker, "");
    else if (this.state === "start" && calls?.bareStart && text.trimStart().startsWith(calls.bareStart))
      this.startCall("", text);
    else if (!(marker && calls?.section?.includes(marker))) return this.write(text);
    return [];
  }

  end(reason: FinishReason): ParseEnd {
    const deltas = this.state === "call" ? this.endOpenCall(reason) : [];
    if (this.inReasoning && this.sawCallMarker && reason === "stop")
      this.warnings.push(malformedCall("a call stood in reasoning that was never closed"));
    if (this.heldText && this.calls.length === 0) deltas.push({ type: "text", text: this.heldText });
    return { deltas, calls: this.calls, warnings: this.warnings };
  }

  private cross(state: "reasoning" | "text"): void {
    this.state = state;
    this.held = "";
    this.afterMarker = true;
  }

  private endReasoning(): TextDelta[] {
    // Only newlines are the format's own.
    const spaces = this.held.slice(0, this.held.split("").findLastIndex((char) => char !== "\n") + 1);
    this.cross("text");
    return spaces ? [{ type: "reasoning", text: spaces }] : [];
  }

  private startCall(opener: string, body: string): void {
    this.state = "call";
    this.call = { opener, body };
  }

  private continueCall(text: string, marker: string | null): TextDelta[] {
    const { open, close } = this.callSyntax ?? {};
    if (marker === close) return this.closeCall(text);
    if (marker === open && close === undefined) {
      const deltas = this.closeCall("");
      this.startCall(text, "");
      return deltas;
    }
    this.call.body += text;
    return [];
  }

  /** With no marker and no name, it is an answer that happens to start as a call does. */
  private get isMeantAsCall(): boolean {
    return this.call.opener !== "" || this.call.body.includes('"name"');
  }

  private closeCall(closer: string): TextDelta[] {
    const calls = this.callSyntax?.read(this.call.body, this.options.tools);
    if (!calls) return this.giveAsText(closer, "a call was not in the model's format");
    if (this.callSyntax?.single && this.calls.length > 0)
      return this.giveAsText(closer, "the format has room for one call");
    this.state = "text";
    this.calls.push(...calls);
    this.held = "";
    return [];
  }

  private endOpenCall(reason: FinishReason): TextDelta[] {
    if (reason === "length" && this.isMeantAsCall) {
      this.warnings.push(TRUNCATED_CALL);
      return [];
    }
    return this.callSyntax?.close === undefined ? this.closeCall("") : this.giveAsText("", "a call was never closed");
  }

  private giveAsText(closer: string, fault: string): TextDelta[] {
    if (this.isMeantAsCall) this.warnings.push(malformedCall(fault));
    this.state = "text";
    return this.write(this.call.opener + this.call.body + closer);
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

export function tagged(syntax: Syntax): Pick<Family, "markers" | "opensReasoning" | "parser"> {
  const { reasoning, calls } = syntax;
  return {
    markers: [...reasoning, calls?.open, calls?.otherOpen, calls?.close, ...(calls?.section ?? [])].filter(
      (marker) => marker !== undefined,
    ),
    opensReasoning: (promptEnd) => promptEnd.trimEnd().endsWith(reasoning[0]),
    parser: (options) => new TaggedParser(syntax, options),
  };
}
