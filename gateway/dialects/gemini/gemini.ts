// Google's Gemini API.
import type { TextDelta } from "../../turn/types.js";
import type { CountingDialect, Dialect, Ended, StreamWriter } from "../dialect.js";
import { type Json, RawJson, wireJson } from "../wire.js";
import { signatureOf } from "./contents.js";
import { readGeminiRequest } from "./request.js";

/** The URL chooses: one piece, server-sent events (`alt=sse`), or one JSON array that is written bit by bit. */
export type Transport = "whole" | "sse" | "array";

const STATUS_NAMES: Readonly<Record<number, string>> = {
  401: "UNAUTHENTICATED",
  404: "NOT_FOUND",
  409: "FAILED_PRECONDITION",
  500: "INTERNAL",
  502: "UNAVAILABLE",
};

const errorBody: Dialect["errorBody"] = ({ code, message }, status) => ({
  error: {
    code: status,
    message,
    status: STATUS_NAMES[status] ?? "INVALID_ARGUMENT",
    details: [{ "@type": "type.googleapis.com/google.rpc.ErrorInfo", reason: code, domain: "rollcage" }],
  },
});

const textPart = ({ type, text }: TextDelta): Json => (type === "text" ? { text } : { text, thought: true });

function response(id: string, model: string, parts: readonly Json[], ending: Json = {}): Json {
  const content = { role: "model", parts: parts.length > 0 ? parts : [{ text: "" }] };
  return { candidates: [{ content, index: 0, ...ending }], modelVersion: model, responseId: id };
}

function lastResponse({ reply, promptLength, replyLength }: Ended, model: string, textParts: readonly Json[]): Json {
  const calls = reply.toolCalls.map(({ id, name, arguments: text }) => ({
    functionCall: { id, name, args: new RawJson(text) },
    thoughtSignature: signatureOf(id),
  }));
  const finishReason = reply.finishReason === "length" ? "MAX_TOKENS" : "STOP";
  return {
    ...response(reply.id, model, [...textParts, ...calls], { finishReason }),
    usageMetadata: {
      promptTokenCount: promptLength,
      candidatesTokenCount: replyLength - reply.reasoningTokens,
      thoughtsTokenCount: reply.reasoningTokens,
      totalTokenCount: promptLength + replyLength,
    },
  };
}

function streamWriter(model: string, isSse: boolean, shown: (delta: TextDelta) => Json[]): StreamWriter {
  let id = "";
  const chunk = (data: unknown, after = ","): string =>
    isSse ? `data: ${wireJson(data)}\n\n` : `${wireJson(data)}${after}\n`;
  return {
    ...(!isSse && { contentType: "application/json" }),
    open(start) {
      id = start.id;
      return isSse ? "" : "[";
    },
    delta: (delta) => chunk(response(id, model, shown(delta))),
    keepAlive: () => chunk(response(id, model, [])),
    close: (turn) => chunk(lastResponse(turn, model, []), "]"),
    error: (error, status) => chunk(errorBody(error, status), "]"),
  };
}

export function gemini(model: string, transport: Transport): CountingDialect {
  return {
    read(body, recall, check, readImage, memory) {
      const { showsThoughts, call } = readGeminiRequest(body, model, recall, check, readImage, memory);
      const shown = (delta: TextDelta): Json[] =>
        delta.text && (showsThoughts || delta.type === "text") ? [textPart(delta)] : [];
      return {
        call,
        stream: transport === "whole" ? null : streamWriter(model, transport === "sse", shown),
        whole: (turn) =>
          lastResponse(turn, model, [
            ...shown({ type: "reasoning", text: turn.reply.reasoning }),
            ...shown({ type: "text", text: turn.reply.content }),
          ]),
      };
    },
    errorBody,
    countBody: (tokens) => ({ totalTokens: tokens }),
  };
}
