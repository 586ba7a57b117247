// OpenAI's Chat Completions.
import { randomId } from "../../src/shared/digest.js";
import type { Reply, ToolCall, Turn } from "../types.js";
import { readChatRequest } from "./chat-request.js";
import type { Dialect, StreamWriter } from "./dialect.js";

type Json = Record<string, unknown>;

function finishReason(reply: Reply): string {
  return reply.finishReason === "stop" && reply.toolCalls.length > 0 ? "tool_calls" : reply.finishReason;
}

function usage({ promptLength, sampledIds }: Turn): Json {
  return {
    prompt_tokens: promptLength,
    completion_tokens: sampledIds.length,
    total_tokens: promptLength + sampledIds.length,
  };
}

function wireCall({ id, name, arguments: text }: ToolCall): Json {
  return { id, type: "function", function: { name, arguments: text } };
}

function wholeReply(envelope: Json, turn: Turn): Json {
  const { content, reasoning, toolCalls } = turn.reply;
  const message = {
    role: "assistant",
    content: content || (toolCalls.length > 0 ? null : ""),
    ...(reasoning && { reasoning_content: reasoning }),
    ...(toolCalls.length > 0 && { tool_calls: toolCalls.map(wireCall) }),
  };
  const choice = { index: 0, message, logprobs: null, finish_reason: finishReason(turn.reply) };
  return { ...envelope, object: "chat.completion", choices: [choice], usage: usage(turn) };
}

function streamWriter(envelope: Json, includeUsage: boolean): StreamWriter {
  const event = (data: unknown): string => `data: ${JSON.stringify(data)}\n\n`;
  const chunk = (fields: Json): string => event({ ...envelope, object: "chat.completion.chunk", ...fields });
  const choice = (delta: Json, finish: string | null = null): string =>
    chunk({ choices: [{ index: 0, delta, finish_reason: finish }] });
  return {
    open: () => choice({ role: "assistant", content: "" }),
    delta: ({ type, text }) => choice(type === "text" ? { content: text } : { reasoning_content: text }),
    // A real event, since some clients' idle timers ignore comments.
    keepAlive: () => choice({}),
    close: (turn) =>
      [
        ...turn.reply.toolCalls.map((call, index) => choice({ tool_calls: [{ index, ...wireCall(call) }] })),
        choice({}, finishReason(turn.reply)),
        includeUsage ? chunk({ choices: [], usage: usage(turn) }) : "",
        "data: [DONE]\n\n",
      ].join(""),
    error: event,
  };
}

export const chatCompletions: Dialect = {
  read(body) {
    const { request, call } = readChatRequest(body);
    const envelope = {
      id: `chatcmpl-${randomId()}`,
      created: Math.floor(Date.now() / 1000),
      model: request.model ?? "policy",
    };
    return {
      call,
      stream: request.stream ? streamWriter(envelope, request.stream_options?.include_usage ?? false) : null,
      whole: (turn) => wholeReply(envelope, turn),
    };
  },
  errorBody: ({ code, message }, status) => ({
    error: { message, type: status < 500 ? "invalid_request_error" : "server_error", param: null, code },
  }),
};
