// OpenAI's Responses. A reply in one piece is the last event of its stream.
import { type ApiError, openAiError } from "../../../common/http/errors.js";
import type { ReplyStart, TextDelta, ToolCall } from "../../turn/types.js";
import type { CountingDialect, Ended, StreamWriter } from "../dialect.js";
import type { TokenFields } from "../token-fields.js";
import { type Json, namedEvent, unixSeconds } from "../wire.js";
import { itemId } from "./item-ids.js";
import { RESPONSE_ID_PREFIX, type ResponsesRequest, readResponsesRequest } from "./request.js";
import type { ToolSet } from "./tools.js";

interface OpenItem {
  readonly type: TextDelta["type"];
  readonly id: string;
  text: string;
}

const TEXT_EVENT = { text: "response.output_text", reasoning: "response.reasoning_text" };

const partOf = ({ type, text }: OpenItem): Json =>
  type === "text" ? { type: "output_text", text, annotations: [] } : { type: "reasoning_text", text };

function itemOf(open: OpenItem, status: string, content = [partOf(open)]): Json {
  const { type, id } = open;
  return type === "text"
    ? { type: "message", id, role: "assistant", status, content }
    : { type: "reasoning", id, summary: [], content };
}

function usage({ promptLength, replyLength, reply }: Ended): Json {
  return {
    input_tokens: promptLength,
    input_tokens_details: { cached_tokens: 0, cache_write_tokens: 0 },
    output_tokens: replyLength,
    output_tokens_details: { reasoning_tokens: reply.reasoningTokens },
    total_tokens: promptLength + replyLength,
  };
}

class ResponseWriter implements StreamWriter {
  private readonly createdAt = unixSeconds();
  private readonly done: Json[] = [];
  private readonly started = { text: 0, reasoning: 0 };
  private current: OpenItem | null = null;
  private id = "";
  private events = 0;

  constructor(
    private readonly request: ResponsesRequest,
    private readonly sent: Json,
    private readonly tools: ToolSet,
  ) {}

  open({ id }: ReplyStart): string {
    this.id = id;
    return this.event("response.created", { response: this.response("in_progress") }) + this.keepAlive();
  }

  delta({ type, text }: TextDelta): string {
    const started = this.current?.type === type ? "" : this.endItem("completed") + this.startItem(type);
    if (this.current) this.current.text += text;
    return (
      started + this.partEvent(`${TEXT_EVENT[type]}.delta`, { delta: text, ...(type === "text" && { logprobs: [] }) })
    );
  }

  /** It carries the output so far, because OpenAI's client replaces its own copy with it. */
  keepAlive(): string {
    return this.event("response.in_progress", { response: this.response("in_progress") });
  }

  close(turn: Ended, tokens?: TokenFields): string {
    const status = statusOf(turn);
    // The tokens need an item to stand on, even in an empty reply.
    const filler = tokens && !this.current && turn.reply.toolCalls.length === 0 ? this.startItem("text") : "";
    const items =
      filler + this.endItem(status) + turn.reply.toolCalls.map((call, at) => this.writeCall(call, at)).join("");
    if (tokens) this.done.push({ ...this.done.pop(), ...tokens });
    return items + this.event(`response.${status}`, { response: this.finished(turn) });
  }

  error({ code, message }: ApiError): string {
    return this.event("response.failed", { response: { ...this.response("failed"), error: { code, message } } });
  }

  whole(turn: Ended, tokens?: TokenFields): Json {
    const { id, reasoning, content } = turn.reply;
    this.open({ id, promptLength: turn.promptLength });
    if (reasoning) this.delta({ type: "reasoning", text: reasoning });
    if (content) this.delta({ type: "text", text: content });
    this.close(turn, tokens);
    return this.finished(turn);
  }

  private finished(turn: Ended): Json {
    const status = statusOf(turn);
    const details = status === "incomplete" ? { reason: "max_output_tokens" } : null;
    return { ...this.response(status), incomplete_details: details, usage: usage(turn) };
  }

  private response(status: string): Json {
    const { request, sent } = this;
    return {
      id: RESPONSE_ID_PREFIX + this.id,
      object: "response",
      created_at: this.createdAt,
      status,
      model: request.model ?? "policy",
      output: this.current ? [...this.done, itemOf(this.current, "in_progress")] : this.done,
      previous_response_id: request.previous_response_id ?? null,
      instructions: request.instructions ?? null,
      tools: request.tools ?? [],
      tool_choice: sent.tool_choice ?? "auto",
      parallel_tool_calls: request.parallel_tool_calls ?? true,
      max_output_tokens: request.max_output_tokens ?? null,
      text: request.text ?? { format: { type: "text" } },
      metadata: sent.metadata ?? null,
      // These are the session's.
      temperature: null,
      top_p: null,
      error: null,
      incomplete_details: null,
    };
  }

  private startItem(type: TextDelta["type"]): string {
    this.current = { type, id: itemId(type, this.id, this.started[type]++), text: "" };
    return (
      this.itemEvent("response.output_item.added", { item: itemOf(this.current, "in_progress", []) }) +
      this.partEvent("response.content_part.added", { part: partOf(this.current) })
    );
  }

  private endItem(status: string): string {
    const { current } = this;
    if (!current) return "";
    const { type, text } = current;
    const ended =
      this.partEvent(`${TEXT_EVENT[type]}.done`, { text, ...(type === "text" && { logprobs: [] }) }) +
      this.partEvent("response.content_part.done", { part: partOf(current) });
    this.current = null;
    return ended + this.finishItem(itemOf(current, status));
  }

  private writeCall(call: ToolCall, at: number): string {
    const { item, field } = this.tools.item(call, this.id, at);
    const added = this.itemEvent("response.output_item.added", {
      item: { ...item, status: "in_progress", ...(field && { [field]: "" }) },
    });
    if (!field) return added + this.finishItem(item);
    const event = `response.${item.type}_${field}`;
    return (
      added +
      this.itemEvent(`${event}.delta`, { item_id: item.id, delta: item[field] }) +
      this.itemEvent(`${event}.done`, { item_id: item.id, name: item.name, [field]: item[field] }) +
      this.finishItem(item)
    );
  }

  private finishItem(item: Json): string {
    const event = this.itemEvent("response.output_item.done", { item });
    this.done.push(item);
    return event;
  }

  private partEvent(type: string, fields: Json): string {
    return this.itemEvent(type, { item_id: this.current?.id, content_index: 0, ...fields });
  }

  private itemEvent(type: string, fields: Json): string {
    return this.event(type, { output_index: this.done.length, ...fields });
  }

  private event(type: string, fields: Json): string {
    return namedEvent(type, { sequence_number: this.events++, ...fields });
  }
}

const statusOf = ({ reply }: Ended): string => (reply.finishReason === "length" ? "incomplete" : "completed");

export const responses: CountingDialect = {
  read(body, recall, check, readImage, memory) {
    const { request, tools, call } = readResponsesRequest(body, recall, check, readImage, memory);
    const writer = new ResponseWriter(request, body as Json, tools);
    return { call, stream: request.stream ? writer : null, whole: (turn, tokens) => writer.whole(turn, tokens) };
  },
  errorBody: openAiError,
  countBody: (tokens) => ({ object: "response.input_tokens", input_tokens: tokens }),
};
