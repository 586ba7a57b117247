import type { TextDelta, ToolCall, Warning } from "../../turn/types.js";

export type ParsedCall = Omit<ToolCall, "id">;

export interface ParseEnd {
  readonly deltas: readonly TextDelta[];
  readonly calls: readonly ParsedCall[];
  readonly warnings: readonly Warning[];
}

/** Of a marker's spelling. */
export const SUGGESTS_REASONING = /think|thought|reason/i;

export const malformedCall = (detail: string): Warning => ({ code: "malformed_tool_call", detail });
export const TRUNCATED_CALL: Warning = { code: "truncated_tool_call", detail: "the token limit cut a call short" };

export interface ParseOptions {
  readonly startsInReasoning: boolean;
  /** The tools that may be called, in the Chat Completions shape. With none, a call is text. */
  readonly tools: readonly unknown[];
}
