// OpenAI's Chat Completions.
import { openAiError } from "../../../common/http/errors.js";
import type { Reply } from "../../turn/types.js";
import type { Dialect, Ended, StreamWriter } from "../dialect.js";
import type { TokenFields } from "../token-fields.js";
import { dataEvent, type Json, unixSeconds } from "../wire.js";
import { type ChatRequest, readChatRequest } from "./request.js";
import { wireCalls } from "./tools.js";

const envelopeOf = (id: string, model: string): Json => ({ id: `chatcmpl-${id}`, created: unixSeconds(), model });

function finishReason({ functions }: ChatRequest, reply: Reply): string {
  if (reply.finishReason !== "stop" || reply.toolCalls.length === 0) return reply.finishReason;
  return functions.length > 0 ? "function_call" : "tool_calls";
}

function usage({ promptLength, replyLength, reply }: Ended): Json {
  return {
    prompt_tokens: promptLength,
    completion_tokens: replyLength,
    total_tokens: promptLength + replyLength,
    completion_tokens_details: { reasoning_tokens: reply.reasoningTokens },
  };
}

/** The stop sequence that ended the reply, for a client that wants it in the text. */
const keptStop = (request: ChatRequest, { stopSequence }: Reply): string =>
  request.include_stop_str_in_output || request.no_stop_trim ? (stopSequence ?? "") : "";

function wholeReply(model: string, request: ChatRequest, turn: Ended, tokens: TokenFields | undefined): Json {
  const { reply } = turn;
  const content = reply.content + keptStop(request, reply);
  const message = {
    role: "assistant",
    content: content || (reply.toolCalls.length > 0 ? null : ""),
    refusal: null,
    reasoning_content: reply.reasoning || undefined,
    ...wireCalls(request, reply.toolCalls),
    ...tokens,
  };
  const choice = { index: 0, message, logprobs: null, finish_reason: finishReason(request, reply) };
  return { object: "chat.completion", ...envelopeOf(reply.id, model), choices: [choice], usage: usage(turn) };
}

function streamWriter(model: string, request: ChatRequest): StreamWriter {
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
    close(turn, tokens) {
      const stop = keptStop(request, turn.reply);
      const { tool_calls: calls = [], function_call } = wireCalls(request, turn.reply.toolCalls);
      return [
        stop ? choice({ content: stop }) : "",
        function_call ? choice({ function_call }) : "",
        ...calls.map((call, index) => choice({ tool_calls: [{ index, ...call }] })),
        choice({ ...tokens }, finishReason(request, turn.reply)),
        request.stream_options?.include_usage ? chunk({ choices: [], usage: usage(turn) }) : "",
        "data: [DONE]\n\n",
      ].join("");
    },
    error: (error, status) => dataEvent(openAiError(error, status)),
  };
}

export const chatCompletions: Dialect = {
  read(body, _recall, check, readImage, memory) {
    const { request, call } = readChatRequest(body, check, readImage, memory);
    return {
      call,
      stream: request.stream ? streamWriter(call.model, request) : null,
      whole: (turn, tokens) => wholeReply(call.model, request, turn, tokens),
    };
  },
  errorBody: openAiError,
};
