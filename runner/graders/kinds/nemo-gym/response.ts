// An episode as the one Responses object that Gym's own agent would give to `verify`.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import type { Conversation } from "../../../../common/api.js";
import { randomId } from "../../../../common/digest.js";
import { tryParseObject } from "../../../../common/json.js";
import type { PromptMessage } from "../../../task/prompt.js";
import type { GymParams } from "./row.js";
import { errorResult, type ToolCall } from "./session.js";

const replySchema = z.object({
  content: z.string().nullish(),
  reasoning_content: z.string().nullish(),
  tool_calls: z
    .array(z.object({ id: z.string(), function: z.object({ name: z.string(), arguments: z.string() }) }))
    .default([]),
});
type Reply = z.output<typeof replySchema>;
type Item = Record<string, unknown>;

/** Agents put the MCP server's name before a tool's. */
const MCP_PREFIX = /^(mcp_{1,2})?host_{1,2}/;

/** The sampled ones only. With no tokens the gateway cannot tell them, and the task's own replies are passed over. */
function repliesIn({ messages, replies }: Conversation, prompt: readonly PromptMessage[]): Reply[] {
  const sampled = replies && new Set(replies.map(({ message }) => message));
  if (sampled) return messages.filter((_, at) => sampled.has(at)).map((message) => replySchema.parse(message));
  const isReply = ({ role }: { readonly role?: unknown }): boolean => role === "assistant";
  const given = prompt.filter(isReply);
  const all = messages.filter(isReply).map((message) => replySchema.parse(message));
  // An agent that was given a transcript has sent none of them.
  const wereSent = all.length > given.length && given.every(({ content }, at) => content === (all[at]?.content ?? ""));
  return wereSent ? all.slice(given.length) : all;
}

function textItems({ content, reasoning_content: reasoning, tool_calls: calls }: Reply): Item[] {
  const thought = { type: "reasoning", id: `rs_${randomId()}`, summary: [{ type: "summary_text", text: reasoning }] };
  const message = {
    type: "message",
    id: `msg_${randomId()}`,
    role: "assistant",
    status: "completed",
    content: [{ type: "output_text", text: content ?? "", annotations: [] }],
  };
  return [...(reasoning ? [thought] : []), ...(content || (!reasoning && calls.length === 0) ? [message] : [])];
}

interface Call extends Pick<ToolCall, "name" | "output" | "isError"> {
  readonly id: string;
  readonly text: string;
}

/** One reply of the policy's, with what its calls gave. */
export interface Step {
  readonly said: readonly Item[];
  readonly calls: readonly Call[];
}

/** Outputs come from the host's own record, since an agent can send the model any text as a tool's result. */
export function stepsOf(
  params: GymParams,
  conversation: Conversation,
  relayed: readonly ToolCall[],
  prompt: readonly PromptMessage[] = [],
): Step[] {
  const tools = (params.tools ?? []).map(({ name }) => name);
  const unmatched = [...relayed];
  const match = ({ id, function: { name: given, arguments: text } }: Reply["tool_calls"][number]): Call => {
    const name = [given, given.replace(MCP_PREFIX, "")].find((each) => tools.includes(each));
    // Through JSON once more, as they were on their way to the host.
    const args = tryParseObject(JSON.stringify(tryParseObject(text) ?? null));
    const at = unmatched.findIndex((call) => call.name === name && isDeepStrictEqual(call.args, args));
    const [found] = at < 0 ? [] : unmatched.splice(at, 1);
    const why = args ? "The call was not run" : "Invalid tool call arguments";
    return { ...(found ?? errorResult(name ? why : "No such tool")), id, name: name ?? given, text };
  };
  const steps = repliesIn(conversation, prompt).map((reply) => ({
    said: textItems(reply),
    calls: reply.tool_calls.map(match),
  }));
  // These reached the server in another way, as from a fenced block or a sub-agent.
  const others = unmatched.map((call) => ({
    said: [],
    calls: [{ ...call, id: `call_${randomId()}`, text: JSON.stringify(call.args) }],
  }));
  return [...steps.slice(0, -1), ...others, ...steps.slice(-1)];
}

const itemsOf = ({ said, calls }: Step): Item[] => [
  ...said,
  ...calls.map(({ id, name, text }) => ({
    type: "function_call",
    id,
    call_id: id,
    name,
    arguments: text,
    status: "completed",
  })),
  ...calls.map(({ id, output }) => ({ type: "function_call_output", call_id: id, output })),
];

export const responseOf = (params: GymParams, steps: readonly Step[], isCut: boolean): object => ({
  id: `resp_${randomId()}`,
  object: "response",
  created_at: Math.floor(Date.now() / 1000),
  model: "policy",
  status: isCut ? "incomplete" : "completed",
  incomplete_details: isCut ? { reason: "max_output_tokens" } : null,
  instructions: params.instructions ?? null,
  metadata: params.metadata ?? null,
  parallel_tool_calls: params.parallel_tool_calls ?? true,
  tool_choice: params.tool_choice ?? "auto",
  tools: params.tools ?? [],
  output: steps.flatMap(itemsOf),
});
