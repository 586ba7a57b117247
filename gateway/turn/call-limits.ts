// A vendor keeps a reply to the calls that the agent allows by masking tokens. We sample freely, and withhold the others.
import type { ReplyStream } from "./reply-stream.js";
import type { ModelCall, Reply, Warning } from "./types.js";

interface Sampled {
  readonly reply: Reply;
  readonly warnings: readonly Warning[];
}

/** The ids stay as they were sampled. Calls reach a stream only with the stored turn, so none has been sent. */
export function withinCallLimits<T extends Sampled>(call: ModelCall, sampled: T, stream: ReplyStream): T {
  if (!call.allowedTools && !call.singleCall) return sampled;
  const { reply } = sampled;
  const names = call.allowedTools && new Set(call.allowedTools);
  const allowed = reply.toolCalls.filter(({ name }) => names?.has(name) ?? true);
  const toolCalls = call.singleCall ? allowed.slice(0, 1) : allowed;
  if (toolCalls.length === reply.toolCalls.length) return sampled;

  // With no call left they become text, as a malformed one does, or the agent would have nothing to echo.
  const lines = toolCalls.length > 0 ? [] : reply.toolCalls.map(({ name, arguments: text }) => `${name} ${text}`);
  const text = (reply.content && lines.length > 0 ? "\n" : "") + lines.join("\n");
  if (text) stream.write({ type: "text", text });
  const detail =
    allowed.length < reply.toolCalls.length
      ? "the agent did not allow that tool"
      : "the agent takes one call at a time";
  return {
    ...sampled,
    reply: { ...reply, content: reply.content + text, toolCalls },
    warnings: [...sampled.warnings, { code: "tool_call_withheld", detail }],
  };
}
