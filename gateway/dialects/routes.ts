// Which dialect answers each path under a session.
import { chatCompletions } from "./chat/chat.js";
import type { CountingDialect, Dialect } from "./dialect.js";
import { gemini } from "./gemini/gemini.js";
import { messages, messagesCount } from "./messages/messages.js";
import { responses } from "./responses/responses.js";

type Job =
  { readonly job: "sample"; readonly dialect: Dialect } | { readonly job: "count"; readonly dialect: CountingDialect };
export type ModelRoute = Job & { readonly name: string };

const FIXED: readonly ModelRoute[] = [
  { name: "chat/completions", job: "sample", dialect: chatCompletions },
  { name: "messages", job: "sample", dialect: messages },
  { name: "messages/count_tokens", job: "count", dialect: messagesCount },
  { name: "responses", job: "sample", dialect: responses },
  { name: "responses/input_tokens", job: "count", dialect: responses },
];

/** Some clients add the version to a base URL that already ends in one. */
const UNDER_SESSION = /^\/sessions\/[^/]+(?:\/v1(?:beta|alpha)?){1,2}\/(.+)$/;

/** The part of a path after the session and the version. */
export const routeName = (path: string): string => path.match(UNDER_SESSION)?.[1] ?? "";

export const findModelRoute = (path: string, alt: string | undefined): ModelRoute | undefined =>
  routeNamed(routeName(path), alt);

export function routeNamed(name: string, alt?: string): ModelRoute | undefined {
  const [, model = "", method] = name.match(/^models\/(.+):(\w+)$/) ?? [];
  if (method === "generateContent") return { name, job: "sample", dialect: gemini(model, "whole") };
  if (method === "countTokens") return { name, job: "count", dialect: gemini(model, "whole") };
  if (method === "streamGenerateContent")
    return { name, job: "sample", dialect: gemini(model, alt === "sse" ? "sse" : "array") };
  return FIXED.find((route) => route.name === name);
}
