// Anthropic's Messages.
import type { ApiError } from "../../../common/http/errors.js";
import type { Reply, ReplyStart, TextDelta, ToolCall } from "../../turn/types.js";
import type { CountingDialect, Dialect, DialectRequest, Ended, StreamWriter } from "../dialect.js";
import { invalid } from "../lowering.js";
import { type Json, namedEvent, RawJson } from "../wire.js";
import { readMessagesRequest, ThreadNotFound } from "./request.js";
import type { ToolSet } from "./tools.js";

/** Clients expect one, and nothing depends on its value. */
const SIGNATURE = "cm9sbGNhZ2U=";

const ERROR_TYPES: Readonly<Record<number, string>> = {
  401: "authentication_error",
  404: "not_found_error",
  413: "request_too_large",
};

function errorBody(error: ApiError, status: number): Json {
  const { code, message } = error;
  const type = ERROR_TYPES[status] ?? (status < 500 ? "invalid_request_error" : "api_error");
  const details = error instanceof ThreadNotFound ? { error_code: "thread_not_found" } : undefined;
  return { type: "error", error: { type, message, code, details } };
}

/** What of a request shapes its reply. */
interface Asked {
  readonly model: string;
  readonly showsThinking: boolean;
  readonly tools: ToolSet;
}

const toolUse = ({ id, name }: ToolCall, input: unknown, tools: ToolSet): Json => ({
  type: "tool_use",
  id,
  ...tools.originOf(name),
  input,
  caller: { type: "direct" },
});

/** Programs add the cache's figures to `input_tokens`, which here is the whole prompt. */
const usage = (input: number, output: number, thinking: number): Json => ({
  input_tokens: input,
  output_tokens: output,
  output_tokens_details: { thinking_tokens: thinking },
  cache_creation_input_tokens: 0,
  cache_read_input_tokens: 0,
  cache_creation: null,
  inference_geo: null,
  server_tool_use: null,
  service_tier: null,
  speed: null,
});

const usageOf = ({ promptLength, replyLength, reply }: Ended): Json =>
  usage(promptLength, replyLength, reply.reasoningTokens);

const NOT_ENDED = { stop_reason: null, stop_sequence: null, stop_details: null, container: null };

function emptyMessage({ id, promptLength }: ReplyStart, model: string): Json {
  const head = { id: `msg_${id}`, type: "message", role: "assistant", model };
  return { ...head, content: [], ...NOT_ENDED, diagnostics: null, usage: usage(promptLength, 0, 0) };
}

function ending({ finishReason, toolCalls, stopSequence }: Reply): Json {
  const stopped = stopSequence === null ? "end_turn" : "stop_sequence";
  const reason = finishReason === "length" ? "max_tokens" : toolCalls.length > 0 ? "tool_use" : stopped;
  return { ...NOT_ENDED, stop_reason: reason, stop_sequence: reason === "stop_sequence" ? stopSequence : null };
}

const textBlock = (text: string): Json => ({ type: "text", text, citations: null });

function wholeReply(turn: Ended, { model, showsThinking, tools }: Asked): Json {
  const { id, reasoning, content: text, toolCalls } = turn.reply;
  const content = [
    ...(reasoning && showsThinking ? [{ type: "thinking", thinking: reasoning, signature: SIGNATURE }] : []),
    ...(text ? [textBlock(text)] : []),
    ...toolCalls.map((call) => toolUse(call, new RawJson(call.arguments), tools)),
  ];
  const start = { id, promptLength: turn.promptLength };
  return { ...emptyMessage(start, model), content, ...ending(turn.reply), usage: usageOf(turn) };
}

function streamWriter({ model, showsThinking, tools }: Asked): StreamWriter {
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
      const empty = type === "text" ? textBlock("") : { type: "thinking", thinking: "", signature: "" };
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
            startBlock("call", toolUse(call, {}, tools)) +
            delta({ type: "input_json_delta", partial_json: call.arguments }),
        ),
        endBlock(),
        namedEvent("message_delta", { delta: ending(turn.reply), usage: usageOf(turn) }),
        namedEvent("message_stop"),
      ].join(""),
    error: (error, status) => namedEvent("error", errorBody(error, status)),
  };
}

function answering({ request, call, tools }: ReturnType<typeof readMessagesRequest>): DialectRequest {
  const asked = { model: call.model, showsThinking: request.thinking?.type !== "disabled", tools };
  return { call, stream: request.stream ? streamWriter(asked) : null, whole: (turn) => wholeReply(turn, asked) };
}

export const messages: Dialect = {
  read(body, recall, check, readImage, memory) {
    const read = readMessagesRequest(body, recall, check, readImage, memory);
    // Neither of these stands in the way of a count.
    if (read.request.compaction)
      throw invalid("compaction: is not supported; ask the model for a summary in a message");
    const last = read.call.messages.at(-1);
    if (last?.role === "assistant" && last.toolCalls.length > 0)
      throw invalid("messages: a last tool_use cannot be continued; send its tool_result");
    return answering(read);
  },
  errorBody,
};

export const messagesCount: CountingDialect = {
  read: (body, recall, check, readImage, memory) =>
    answering(readMessagesRequest(body, recall, check, readImage, memory)),
  errorBody,
  countBody: (tokens) => ({ input_tokens: tokens }),
};
