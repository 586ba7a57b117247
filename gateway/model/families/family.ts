import type { FinishReason, TextDelta, ToolCall, ToolChoice, Warning } from "../../turn/types.js";

/** A run of decoded text, or one of the family's markers. */
export interface Segment {
  readonly isMarker: boolean;
  readonly text: string;
}

export type ParsedCall = Omit<ToolCall, "id">;

export interface ParseEnd {
  readonly deltas: readonly TextDelta[];
  readonly calls: readonly ParsedCall[];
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
  /** The tools that may be called, in the Chat Completions shape. With none, a call is text. */
  readonly tools: readonly unknown[];
}

export type ForcedChoice = Exclude<ToolChoice, "auto" | "none">;

/** How a line of models writes reasoning and tool calls. Where a turn ends and the next begins is read from its template. */
export interface Family {
  readonly name: string;
  /** The tokens that end a reply, besides those that the model's files name. */
  readonly stopTokens: readonly string[];
  /** Tokens that close a turn alike. If the model sampled one, the template's is not added after it. */
  readonly turnClosers?: readonly string[];
  /** The spellings that give a reply its structure. */
  readonly markers: readonly string[];
  /** Closes reasoning that a token limit cut short. */
  readonly reasoningClose: string;
  matches(template: string): boolean;
  /** Whether a prompt that ends like this has opened reasoning. */
  opensReasoning(promptEnd: string): boolean;
  /** The start of a reply that leaves the model no choice but to call. Unset in a family that has no calls. */
  forcedOpening?(choice: ForcedChoice, template: string, promptEnd: string): string;
  /** For templates that print ids: one in the form that the model knows, for a call to which it gave none. */
  promptCallId?(call: ToolCall, callsBefore: number): string;
  parser(options: ParseOptions): ReplyParser;
}
