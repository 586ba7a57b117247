// OpenAI's Chat Completions.
import { openAiError } from "../../../common/http/errors.js";
import { toChatMessage } from "../../turn/messages.js";
import type { Reply, ToolCall, Turn } from "../../turn/types.js";
import type { Dialect, StreamWriter } from "../dialect.js";
import type { TokenFields } from "../token-fields.js";
import { dataEvent, type Json, unixSeconds } from "../wire.js";
import { readChatRequest } from "./request.js";

const envelopeOf = (id: string, model: string): Json => ({ id: `chatcmpl-${id}`, created: unixSeconds(), model });

function finishReason(reply: Reply): string {
  return reply.finishReason === "stop" && reply.toolCalls.length > 0 ? "tool_calls" : reply.finishReason;
}

function usage({ promptLength, replyLength, reply }: Turn): Json {
  return {
    prompt_tokens: promptLength,
    completion_tokens: replyLength,
    total_tokens: promptLength + replyLength,
    completion_tokens_details: { reasoning_tokens: reply.reasoningTokens },
  };
}

function wireCall({ id, name, arguments: text }: ToolCall): Json {
  return { id, type: "function", function: { name, arguments: text } };
}

function wholeReply(model: string, turn: Turn, tokens: TokenFields | undefined): Json {
  const message = { ...toChatMessage(turn.reply), ...tokens };
  const choice = { index: 0, message, logprobs: null, finish_reason: finishReason(turn.reply) };
  return { object: "chat.completion", ...envelopeOf(turn.reply.id, model), choices: [choice], usage: usage(turn) };
}

function streamWriter(model: string, includeUsage: boolean): StreamWriter {
  let envelope: Json = {};
  const chunk = (fields: Json): string => dataEvent({ object: "chat.completion.chunk", ...envelope, ...fields });
  const choice = (delta: Json, finish: string | null = null): string =>
    chunk({ choices: [{ index: 0, delta, finish_reason: finish }] });
  return {
    open({ id }) {
      envelope = envelopeOf(id, model);
      return choice({ role: "assistant", content: "" });
    },
    delta: ({ type, text }) => choice(type === "text" ? { content: text } : { reasoning_content: text }),
    keepAlive: () => choice({}),
    close: (turn, tokens) =>
      [
        ...turn.reply.toolCalls.map((call, index) => choice({ tool_calls: [{ index, ...wireCall(call) }] })),
        choice({ ...tokens }, finishReason(turn.reply)),
        includeUsage ? chunk({ choices: [], usage: usage(turn) }) : "",
        "data: [DONE]\n\n",
      ].join(""),
    error: (error, status) => dataEvent(openAiError(error, status)),
  };
}

export const chatCompletions: Dialect = {
  read(body, _recall, checkItem) {
    const { request, call } = readChatRequest(body, checkItem);
    return {
      call,
      stream: request.stream ? streamWriter(call.model, request.stream_options?.include_usage ?? false) : null,
      whole: (turn, tokens) => wholeReply(call.model, turn, tokens),
    };
  },
  errorBody: openAiError,
};
