import type { GatewayInfo } from "../../common/api.js";
import { digestOf, randomId } from "../../common/digest.js";
import { ApiError } from "../../common/http/errors.js";
import { isRecord, tryParseJson } from "../../common/json.js";
import { newCallId } from "../model/families/reply-reader.js";
import { malformedCall, TRUNCATED_CALL } from "../model/families/tagged.js";
import { toChatMessage } from "../turn/chat-messages.js";
import type { Provenance } from "../turn/tokens.js";
import type { Message, Reply, TextDelta, ToolCall, Warning } from "../turn/types.js";
import { type CallPiece, type Chunk, type HostedClient, saysSomething } from "./hosted-client.js";
import type { Answer, Policy, Question, Watcher } from "./policy.js";

/** The API gets its own calls back as it made them, ids included. */
function asUpstreamKnowsIt({ call, turns }: Question): Message[] {
  const issued = new Map(
    turns.flatMap(({ reply }) => reply.toolCalls).map((each) => [each.id, { ...each, id: each.modelId ?? each.id }]),
  );
  return call.messages.map((message) => {
    if (message.role === "tool")
      return { ...message, toolCallId: issued.get(message.toolCallId)?.id ?? message.toolCallId };
    return message.role === "assistant"
      ? { ...message, toolCalls: message.toolCalls.map((each) => issued.get(each.id) ?? each) }
      : message;
  });
}

function requestBody(model: string, question: Question, maxTokens: number | null): Record<string, unknown> {
  const { tools, toolChoice, stop, templateArgs } = question.call;
  const { temperature, top_p, top_k } = question.sampling;
  const choice = typeof toolChoice === "string" ? toolChoice : { type: "function", function: toolChoice };
  return {
    model,
    messages: asUpstreamKnowsIt(question).map((message) => toChatMessage(message, true)),
    temperature,
    top_p,
    // Strict APIs refuse these even when they are empty.
    ...(top_k > 0 && { top_k }),
    ...(maxTokens !== null && { max_tokens: maxTokens }),
    ...(tools.length > 0 && { tools, tool_choice: choice }),
    ...(stop.length > 0 && { stop }),
    ...(Object.keys(templateArgs).length > 0 && { chat_template_kwargs: templateArgs }),
    stream: true,
    stream_options: { include_usage: true },
  };
}

/** Gathers a streamed reply. */
class Gathering {
  readonly warnings: Warning[] = [];
  usage: Chunk["usage"];
  private readonly written = { text: "", reasoning: "" };
  private readonly calls: {
    index: number | null | undefined;
    modelId: string;
    name: string;
    text: string;
    extra?: unknown;
  }[] = [];
  private finish: string | null | undefined;

  constructor(private readonly emit: Watcher["emit"]) {}

  add({ choices, usage }: Chunk): void {
    const [{ delta, finish_reason } = {}] = choices ?? [];
    this.usage = usage ?? this.usage;
    this.finish ??= finish_reason || null;
    this.write("reasoning", delta?.reasoning_content || delta?.reasoning);
    const content = delta?.content || delta?.refusal;
    for (const { text, thinking } of Array.isArray(content) ? content : [{ text: content, thinking: null }]) {
      this.write("reasoning", thinking?.map((part) => part.text).join(""));
      this.write("text", text);
    }
    for (const piece of delta?.tool_calls ?? []) this.addToCall(piece);
  }

  /** Some APIs give no index, or the same one to every call, so a new id starts a call too. */
  private addToCall({ index, id, function: part, extra_content: extra }: CallPiece): void {
    let call = this.calls.findLast((each) => each.index === index);
    if (!call || (id && call.modelId && id !== call.modelId) || (index == null && !id && part?.name)) {
      call = { index, modelId: "", name: "", text: "" };
      this.calls.push(call);
    }
    call.modelId ||= id ?? "";
    call.name ||= part?.name ?? "";
    call.text += part?.arguments ?? "";
    call.extra ??= extra;
  }

  reply(id: string): Reply {
    if (!this.finish)
      throw new ApiError("engine_failed", "the hosted API failed: its stream ended with no finish reason");
    if (/^(error|abort)/.test(this.finish))
      throw new ApiError("engine_failed", `the hosted API failed: it ended the reply with "${this.finish}"`);
    if (!/^(stop|length|tool_calls)$/.test(this.finish))
      this.warnings.push({ code: "hosted_finish_reason", detail: this.finish.slice(0, 100) });
    const isCut = this.finish === "length";
    const toolCalls = this.calls.flatMap(({ modelId, name, text, extra }): ToolCall[] => {
      const json = text || (isCut ? "" : "{}");
      if (name && isRecord(tryParseJson(json)))
        return [{ id: newCallId(), name, arguments: json, ...(modelId && { modelId }), extra }];
      this.warnings.push(isCut ? TRUNCATED_CALL : malformedCall("a call's arguments were not a JSON object"));
      if (!isCut) this.write("text", `${name} ${text}`);
      return [];
    });
    return {
      id,
      role: "assistant",
      content: this.written.text,
      reasoning: this.written.reasoning,
      toolCalls,
      finishReason: isCut ? "length" : "stop",
      stopSequence: null,
      endedInReasoning: false,
      reasoningTokens: 0,
    };
  }

  private write(type: TextDelta["type"], text: string | null | undefined): void {
    if (!text) return;
    this.written[type] += text;
    this.emit({ type, text });
  }
}

/** Passes calls on to a hosted API, which shows no tokens. Its sessions hold messages only, and never give a row. */
export class HostedPolicy implements Policy {
  readonly info: GatewayInfo;

  constructor(
    name: string,
    private readonly client: HostedClient,
    contextLength: number,
  ) {
    this.info = {
      model: name,
      fingerprint: digestOf(["hosted", name]),
      context_length: contextLength,
      supports_tools: true,
    };
  }

  recording(): Provenance {
    return { has_tokens: false, logprobs_mode: "none", special_tokens: "none" };
  }

  async measure(): Promise<number> {
    throw new ApiError("invalid_request", "tokens cannot be counted for a hosted API, whose tokenizer is not known");
  }

  async prepare(question: Question): Promise<(watcher: Watcher) => Promise<Answer>> {
    return (watcher) => this.answer(question, watcher);
  }

  release(): void {
    // Nothing is held for a session.
  }

  private async answer(question: Question, watcher: Watcher): Promise<Answer> {
    const maxTokens = Number.isFinite(watcher.maxTokens) ? watcher.maxTokens : null;
    // Only the API knows whether the prompt fits, so the status waits for it.
    const chunks = await this.client.open(requestBody(this.info.model, question, maxTokens), watcher.signal);
    const id = randomId();
    watcher.accept({ id, promptLength: 0 });
    const gathering = new Gathering(watcher.emit);
    for await (const chunk of chunks) {
      if (saysSomething(chunk)) watcher.heard(0);
      gathering.add(chunk);
    }

    const reply = gathering.reply(id);
    const { usage, warnings } = gathering;
    if (!usage) warnings.push({ code: "usage_missing", detail: "the hosted API did not count its tokens" });
    const replyLength = usage?.completion_tokens ?? 0;
    for (let drawn = 0; drawn < replyLength && watcher.take(); ) drawn++;
    const noIds = new Uint32Array();
    return {
      ...{
        contextIds: noIds,
        sampled: { ids: noIds, logprobs: new Float64Array(), versions: [] },
        promptDigest: "",
        sampleDigest: "",
      },
      parent: question.placement.parent?.index ?? null,
      branch: null,
      promptLength: usage?.prompt_tokens ?? 0,
      replyLength,
      reply,
      maxTokens,
      overrun: 0,
      warnings,
    };
  }
}
