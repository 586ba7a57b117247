import type { FinishReason, TextDelta, ToolCall, ToolChoice, Warning } from "../types.js";

/** A run of decoded text, or one of the family's markers. */
export interface Segment {
  readonly isMarker: boolean;
  readonly text: string;
}

export interface ParseEnd {
  readonly deltas: readonly TextDelta[];
  readonly calls: readonly Omit<ToolCall, "id">[];
  readonly warnings: readonly Warning[];
}

/** Reads one reply. The joined output is the same however the input is cut. */
export interface ReplyParser {
  readonly inReasoning: boolean;
  /** Whitespace after the text so far. It is text too, unless a marker follows. */
  readonly heldText: string;
  push(segment: Segment): TextDelta[];
  end(reason: FinishReason): ParseEnd;
}

export interface ParseOptions {
  readonly startsInReasoning: boolean;
  readonly readsCalls: boolean;
}

/** How a line of models writes reasoning and tool calls. */
export interface Family {
  readonly name: string;
  readonly endOfTurn: string;
  /** The spellings that give a reply its structure. */
  readonly markers: readonly string[];
  /** Closes reasoning that a token limit cut short. */
  readonly reasoningClose: string;
  matches(template: string): boolean;
  /** Whether a prompt that ends like this has opened reasoning. */
  opensReasoning(promptEnd: string): boolean;
  /** The start of a reply that leaves the model no choice but to call. */
  forcedOpening(choice: Exclude<ToolChoice, "auto" | "none">): string;
  parser(options: ParseOptions): ReplyParser;
}
