// Harbor's Agent Trajectory Interchange Format: one document a line, for each episode.

import type { Trajectory } from "../../common/api.js";
import { isRecord } from "../../common/json.js";
import { parseObjectExactly } from "../../common/spellings.js";
import type { Transcript } from "../../gateway/store/transcripts.js";
import { freeLength } from "../../gateway/turn/tokens.js";
import type { AssistantMessage, Message, ToolCall, Turn } from "../../gateway/turn/types.js";
import { nameOf, type StoredEpisode } from "../records/episode.js";
import { type ContentReader, contentReader } from "./content.js";
import { type Format, NO_REPLY, transcriptsIn } from "./format.js";
import { jsonLine } from "./json-line.js";

type Content = string | readonly object[];

interface Step {
  readonly source: "system" | "user" | "agent";
  readonly message: Content;
  readonly tool_calls?: readonly { readonly tool_call_id: string }[] | undefined;
  observation?: { readonly results: object[] };
  readonly [field: string]: unknown;
}

type TokenFields = (turn: Turn) => object;

/** Cuts each turn's tokens out of the chain's row, so that they are the ones that `audit` checks. */
function tokensFrom(row: Trajectory): TokenFields {
  const ids = Uint32Array.from(row.prompt_ids.concat(row.response_ids));
  return (turn) => {
    const { promptLength, replyLength } = turn;
    const free = freeLength(turn);
    const from = promptLength - row.prompt_ids.length;
    const to = from + free;
    const own = <Span extends { start: number; end: number }>(spans: readonly Span[]): Span[] =>
      spans
        .filter(({ start, end }) => start >= from && end <= to)
        .map((span) => ({ ...span, start: span.start - from, end: span.end - from }));
    return {
      prompt_token_ids: ids.subarray(0, promptLength),
      completion_token_ids: ids.subarray(promptLength, promptLength + free),
      logprobs: Float64Array.from(row.response_logprobs.slice(from, to)),
      extra: {
        version_spans: own(row.version_spans),
        replica_spans: row.replica_spans && own(row.replica_spans),
        // The format has no mask.
        constrained_token_ids:
          free < replyLength ? ids.subarray(promptLength + free, promptLength + replyLength) : undefined,
      },
    };
  };
}

function toCall({ id, name, arguments: text }: ToolCall) {
  const parsed = parseObjectExactly(text);
  // The format takes only an object, and an agent's own example can hold anything.
  const args = parsed ? { arguments: parsed } : { arguments: {}, extra: { arguments_text: text } };
  return { tool_call_id: id, function_name: name, ...args };
}

function agentStep(message: AssistantMessage, turn: Turn | null, tokens: TokenFields | undefined): Step {
  const said: Step = {
    source: "agent",
    message: message.content,
    reasoning_content: message.reasoning || undefined,
    tool_calls: message.toolCalls.length > 0 ? message.toolCalls.map(toCall) : undefined,
  };
  if (!turn) return { ...said, is_copied_context: true };
  return {
    ...said,
    llm_call_count: 1,
    metrics: { prompt_tokens: turn.promptLength, completion_tokens: turn.replyLength, ...tokens?.(turn) },
    extra: { finish_reason: turn.reply.finishReason },
  };
}

function contentOf(message: Message, read: ContentReader): Content {
  const parts = read(message);
  if (parts.every((part) => typeof part === "string")) return message.content;
  return parts.map((part) =>
    typeof part === "string"
      ? { type: "text", text: part }
      : { type: "image", source: { media_type: part.mediaType, path: part.url } },
  );
}

/** A result joins the step before it, so that order is kept. It may refer only to a call of that step. */
function addResult(steps: Step[], id: string, content: Content): void {
  const step = steps.pop() ?? { source: "system", message: "" };
  const isAnswer = step.tool_calls?.some((call) => call.tool_call_id === id);
  step.observation ??= { results: [] };
  step.observation.results.push(isAnswer ? { source_call_id: id, content } : { content, extra: { tool_call_id: id } });
  steps.push(step);
}

function stepsOf({ entries }: Transcript, row: Trajectory | undefined, read: ContentReader): object[] {
  const tokens = row && tokensFrom(row);
  const steps: Step[] = [];
  for (const { message, turn } of entries) {
    if (message.role === "tool") addResult(steps, message.toolCallId, contentOf(message, read));
    else if (message.role === "assistant") steps.push(agentStep(message, turn, tokens));
    else steps.push({ source: message.role, message: contentOf(message, read) });
  }
  return steps.map((step, at) => ({ step_id: at + 1, ...step }));
}

function agentOf({ run, session }: StoredEpisode): object {
  const { preset, version } = isRecord(run?.settings.agent) ? run.settings.agent : {};
  return { name: preset ?? "unknown", version: version || "unknown", model_name: session?.settings.model };
}

function withoutTokens({ routed_experts, ...row }: Trajectory): object {
  const { prompt_ids, response_ids, response_mask, response_logprobs, version_spans, replica_spans, ...rest } = row;
  return rest;
}

function documentOf(episode: StoredEpisode, transcript: Transcript, at: number) {
  const { chain, tools, templateArgs } = transcript;
  const { session_id: sessionId, has_tokens: hasTokens, trajectories } = episode.exported;
  const row = trajectories[at];
  const length = chain.path.reduce((sum, turn) => sum + turn.contextIds.length + turn.sampled.ids.length, 0);
  // The two are read apart, and the session of a runner that died can still be open.
  if (hasTokens && (!row || row.prompt_ids.length + row.response_ids.length !== length))
    throw new Error(`${nameOf(episode.header)} changed while it was being read; export again`);
  const steps = stepsOf(transcript, row, contentReader(episode, transcript));
  const total = (count: (turn: Turn) => number): number => [...chain.own].reduce((sum, turn) => sum + count(turn), 0);
  return {
    schema_version: "ATIF-v1.8",
    session_id: sessionId,
    trajectory_id: `${sessionId}-${at}`,
    agent: { ...agentOf(episode), tool_definitions: tools.length > 0 ? tools : undefined },
    steps,
    final_metrics: {
      total_prompt_tokens: total((turn) => turn.promptLength),
      total_completion_tokens: total((turn) => turn.replyLength),
      total_steps: steps.length,
    },
    extra: {
      kind: chain.kind,
      branch_reason: chain.branch?.reason ?? null,
      template_args: templateArgs,
      ...(row && withoutTokens(row)),
    },
  };
}

export const open = (): Format => ({
  binary: false,
  // A document must have a step.
  reasonToSkip: (episode) => (transcriptsIn(episode).length === 0 ? NO_REPLY : null),
  encode(episode) {
    const others = transcriptsIn(episode).map((transcript, at) => documentOf(episode, transcript, at));
    const main = others.pop();
    const { has_tokens, excluded } = episode.exported;
    return jsonLine({
      ...main,
      extra: { ...episode.header, has_tokens, excluded, ...main?.extra },
      subagent_trajectories: others.length > 0 ? others : undefined,
    });
  },
});
