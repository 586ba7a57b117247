// Anthropic's Messages.
import type { Reply, ReplyStart, TextDelta, ToolCall, Turn } from "../../turn/types.js";
import type { CountingDialect, Dialect, StreamWriter } from "../dialect.js";
import { invalid } from "../lowering.js";
import { type Json, namedEvent, RawJson } from "../wire.js";
import { readMessagesRequest } from "./request.js";

/** Clients expect one, and nothing depends on its value. */
const SIGNATURE = "cm9sbGNhZ2U=";

const ERROR_TYPES: Readonly<Record<number, string>> = {
  401: "authentication_error",
  404: "not_found_error",
  413: "request_too_large",
};

const errorBody = ({ code, message }: { code: string; message: string }, status: number): Json => ({
  type: "error",
  error: { type: ERROR_TYPES[status] ?? (status < 500 ? "invalid_request_error" : "api_error"), message, code },
});

const toolUse = ({ id, name }: ToolCall, input: unknown): Json => ({ type: "tool_use", id, name, input });

function emptyMessage({ id, promptLength }: ReplyStart, model: string): Json & { usage: Json } {
  const usage = { input_tokens: promptLength, output_tokens: 0 };
  const open = { stop_reason: null, stop_sequence: null, stop_details: null };
  return { id: `msg_${id}`, type: "message", role: "assistant", model, content: [], ...open, usage };
}

function ending({ finishReason, toolCalls, stopSequence }: Reply): Json {
  const stopped = stopSequence === null ? "end_turn" : "stop_sequence";
  const reason = finishReason === "length" ? "max_tokens" : toolCalls.length > 0 ? "tool_use" : stopped;
  return { stop_reason: reason, stop_sequence: reason === "stop_sequence" ? stopSequence : null, stop_details: null };
}

const usage = (turn: Turn): Json => ({ input_tokens: turn.promptLength, output_tokens: turn.replyLength });

function wholeReply(turn: Turn, model: string, showsThinking: boolean): Json {
  const { id, reasoning, content: text, toolCalls } = turn.reply;
  const content = [
    ...(reasoning && showsThinking ? [{ type: "thinking", thinking: reasoning, signature: SIGNATURE }] : []),
    ...(text ? [{ type: "text", text }] : []),
    ...toolCalls.map((call) => toolUse(call, new RawJson(call.arguments))),
  ];
  const start = { id, promptLength: turn.promptLength };
  return { ...emptyMessage(start, model), content, ...ending(turn.reply), usage: usage(turn) };
}

function streamWriter(model: string, showsThinking: boolean): StreamWriter {
  let index = -1;
  let current: TextDelta["type"] | "call" | null = null;
  const delta = (fields: Json): string => namedEvent("content_block_delta", { index, delta: fields });
  const endBlock = (): string =>
    (current === "reasoning" ? delta({ type: "signature_delta", signature: SIGNATURE }) : "") +
    (current ? namedEvent("content_block_stop", { index }) : "");
  const startBlock = (kind: typeof current, block: Json): string => {
    const ended = endBlock();
    current = kind;
    return ended + namedEvent("content_block_start", { index: ++index, content_block: block });
  };

  return {
    open: (start) => namedEvent("message_start", { message: emptyMessage(start, model) }),
    delta({ type, text }) {
      if (type === "reasoning" && !showsThinking) return namedEvent("ping");
      const empty = type === "text" ? { type, text: "" } : { type: "thinking", thinking: "", signature: "" };
      const started = current === type ? "" : startBlock(type, empty);
      return (
        started + delta(type === "text" ? { type: "text_delta", text } : { type: "thinking_delta", thinking: text })
      );
    },
    keepAlive: () => namedEvent("ping"),
    close: (turn) =>
      [
        ...turn.reply.toolCalls.map(
          (call) =>
            startBlock("call", toolUse(call, {})) + delta({ type: "input_json_delta", partial_json: call.arguments }),
        ),
        endBlock(),
        namedEvent("message_delta", { delta: ending(turn.reply), usage: usage(turn) }),
        namedEvent("message_stop"),
      ].join(""),
    error: (error, status) => namedEvent("error", errorBody(error, status)),
  };
}

const read: Dialect["read"] = (body, _recall, checkItem) => {
  const { request, call } = readMessagesRequest(body, checkItem);
  const showsThinking = request.thinking?.type !== "disabled";
  return {
    call,
    stream: request.stream ? streamWriter(call.model, showsThinking) : null,
    whole: (turn) => wholeReply(turn, call.model, showsThinking),
  };
};

export const messages: Dialect = {
  read(body, recall, checkItem) {
    const request = read(body, recall, checkItem);
    if (request.call.messages.at(-1)?.role === "assistant")
      throw invalid("messages: a reply cannot be prefilled, so the last message must not be the assistant's");
    return request;
  },
  errorBody,
};

export const messagesCount: CountingDialect = { read, errorBody, countBody: (tokens) => ({ input_tokens: tokens }) };
