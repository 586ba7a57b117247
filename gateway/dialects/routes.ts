// Which dialect answers each path under a session.
import { chatCompletions } from "./chat/chat.js";
import type { CountingDialect, Dialect } from "./dialect.js";
import { gemini } from "./gemini/gemini.js";
import { messages, messagesCount } from "./messages/messages.js";
import { responses } from "./responses/responses.js";

export type ModelRoute =
  { readonly job: "sample"; readonly dialect: Dialect } | { readonly job: "count"; readonly dialect: CountingDialect };

const FIXED = new Map<string, ModelRoute>([
  ["chat/completions", { job: "sample", dialect: chatCompletions }],
  ["messages", { job: "sample", dialect: messages }],
  ["messages/count_tokens", { job: "count", dialect: messagesCount }],
  ["responses", { job: "sample", dialect: responses }],
  ["responses/input_tokens", { job: "count", dialect: responses }],
]);

/** Some clients add the version to a base URL that already ends in one. */
const UNDER_SESSION = /^\/sessions\/[^/]+(?:\/v1(?:beta|alpha)?){1,2}\/(.+)$/;

/** The part of a path after the session and the version. */
export const routeName = (path: string): string => path.match(UNDER_SESSION)?.[1] ?? "";

export function findModelRoute(path: string, alt: string | undefined): ModelRoute | undefined {
  const name = routeName(path);
  const [, model = "", method] = name.match(/^models\/(.+):(\w+)$/) ?? [];
  if (method === "generateContent") return { job: "sample", dialect: gemini(model, "whole") };
  if (method === "countTokens") return { job: "count", dialect: gemini(model, "whole") };
  if (method === "streamGenerateContent")
    return { job: "sample", dialect: gemini(model, alt === "sse" ? "sse" : "array") };
  return FIXED.get(name);
}
