import { isDeepStrictEqual } from "node:util";
import type { GatewayInfo } from "../../common/api.js";
import { digestOf, randomId } from "../../common/digest.js";
import { ApiError } from "../../common/http/errors.js";
import { isRecord, tryParseJson } from "../../common/json.js";
import { malformedCall, TRUNCATED_CALL } from "../model/families/reading.js";
import { newCallId } from "../model/families/reply-reader.js";
import { toChatMessage } from "../turn/messages.js";
import type { ReplyStream } from "../turn/reply-stream.js";
import type { Provenance } from "../turn/tokens.js";
import type { Message, ModelCall, OutputFormat, Reply, TextDelta, ToolCall, Warning } from "../turn/types.js";
import { type CallPiece, type Chunk, type HostedClient, saysSomething } from "./hosted-client.js";
import { readAnswer, refuseBadSchema, unmetFormat } from "./output/check.js";
import type { Policy, PreparedTurn, TokenReservation, TurnRequest, TurnResult } from "./policy.js";

/** The API gets its own calls back as it made them, ids included. */
function asUpstreamKnowsIt({ call, turns }: TurnRequest): Message[] {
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

function responseFormat({ schema, name = "answer", description }: OutputFormat): object {
  if (isDeepStrictEqual(schema, { type: "object" })) return { type: "json_object" };
  return { type: "json_schema", json_schema: { name, description, schema, strict: true } };
}

function requestBody(model: string, request: TurnRequest, maxTokens: number | null): Record<string, unknown> {
  const { allowedTools, toolChoice, stop, templateArgs, outputFormat, prefill, reasoningEffort } = request.call;
  // With no row to keep whole, it need not be shown the others.
  const tools = request.call.tools.filter((tool) => allowedTools?.includes(Object(tool).function?.name) ?? true);
  const { temperature, top_p, top_k } = request.sampling;
  const choice = typeof toolChoice === "string" ? toolChoice : { type: "function", function: toolChoice };
  const messages = asUpstreamKnowsIt(request).map((message) => toChatMessage(message, true));
  return {
    model,
    messages: prefill ? [...messages, { role: "assistant", content: prefill }] : messages,
    temperature,
    top_p,
    // Strict APIs refuse these even when they are empty.
    ...(top_k > 0 && { top_k }),
    ...(maxTokens !== null && { max_tokens: maxTokens }),
    ...(tools.length > 0 && { tools, tool_choice: choice }),
    ...(stop.length > 0 && { stop }),
    ...(Object.keys(templateArgs).length > 0 && { chat_template_kwargs: templateArgs }),
    ...(outputFormat && { response_format: responseFormat(outputFormat) }),
    ...(prefill && { continue_final_message: true, add_generation_prompt: false }),
    // No API has a word for reasoning at the model's own level.
    ...(reasoningEffort && reasoningEffort !== "auto" && { reasoning_effort: reasoningEffort }),
    stream: true,
    stream_options: { include_usage: true },
  };
}

/** Builds a reply from the API's chunks. */
class ChunkReader {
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

  constructor(private readonly onDelta: (delta: TextDelta) => void) {}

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
    this.onDelta({ type, text });
  }
}

/** An API can drop a field that it does not know, so what cannot be seen to have worked is counted. */
async function asAsked(reply: Reply, { prefill, outputFormat }: ModelCall, warnings: Warning[]): Promise<Reply> {
  if (prefill) {
    warnings.push({ code: "prefill_unverified", detail: "a hosted API does not say whether it continued the prefill" });
    return { prefill, ...reply };
  }
  if (!outputFormat || reply.toolCalls.length > 0) return reply;
  const { content, problem } = await readAnswer(reply.content, outputFormat);
  if (problem && reply.finishReason !== "length") warnings.push(unmetFormat(problem));
  return problem ? reply : { ...reply, content };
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

  provenance(): Provenance {
    return { has_tokens: false, logprobs_mode: "none", special_tokens: "none" };
  }

  async measure(): Promise<number> {
    throw new ApiError("invalid_request", "tokens cannot be counted for a hosted API, whose tokenizer is not known");
  }

  async prepare(request: TurnRequest): Promise<PreparedTurn> {
    if (request.call.outputFormat) await refuseBadSchema(request.call.outputFormat);
    return { sample: (reservation, stream) => this.sample(request, reservation, stream) };
  }

  private async sample(request: TurnRequest, reservation: TokenReservation, stream: ReplyStream): Promise<TurnResult> {
    const maxTokens = Number.isFinite(reservation.maxTokens) ? reservation.maxTokens : null;
    const refused: Warning[] = [];
    const body = requestBody(this.info.model, request, maxTokens);
    // Only the API knows whether the prompt fits, so the status waits for it.
    const chunks = await this.client.open(body, stream.signal, refused);
    const { call } = request;
    const id = randomId();
    stream.begin({ id, promptLength: 0 });
    const reader = new ChunkReader((delta) => {
      // Text that must fit a schema waits until it has been read whole.
      if (delta.type === "reasoning" || !call.outputFormat) stream.write(delta);
    });
    for await (const chunk of chunks) {
      if (saysSomething(chunk)) stream.noteProgress(0);
      reader.add(chunk);
    }

    const { usage, warnings } = reader;
    const reply = await asAsked(reader.reply(id), call, warnings);
    if (call.outputFormat && reply.content) stream.write({ type: "text", text: reply.content });
    if (!usage) warnings.push({ code: "usage_missing", detail: "the hosted API did not count its tokens" });
    const replyLength = usage?.completion_tokens ?? 0;
    for (let drawn = 0; drawn < replyLength && reservation.take(); ) drawn++;
    const noIds = new Uint32Array();
    return {
      contextIds: noIds,
      sampled: { ids: noIds, logprobs: new Float64Array(), versions: [] },
      promptDigest: "",
      sampleDigest: "",
      overrun: 0,
      parent: request.placement.parent?.index ?? null,
      branch: null,
      promptLength: usage?.prompt_tokens ?? 0,
      replyLength,
      reply,
      maxTokens,
      warnings: [...refused, ...warnings],
    };
  }
}
