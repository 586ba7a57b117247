// A streaming client for any API that is compatible with OpenAI's Chat Completions.

import { EnvHttpProxyAgent } from "undici";
import { z } from "zod";
import type { Silence } from "../../common/async.js";
import { messageOf } from "../../common/errors.js";
import { checkedReply, eventReader, HttpClient } from "../../common/http/client.js";
import { ApiError } from "../../common/http/errors.js";
import { isRecord, tryParseJson } from "../../common/json.js";
import { engineSilence } from "../engines/http.js";
import type { Warning } from "../turn/types.js";

export interface HostedOptions {
  /** With its version segment. A bare host gets `/v1`. */
  readonly url: string;
  readonly apiKey: string | undefined;
  readonly timeoutMs: number;
}

/** Hosted APIs share no code for this, nor for the fields that `ADAPTATIONS` mends, so their prose is read. */
const OVERFLOW = /context[ _](length|window|size)|prompt is too long|too many tokens|maximum number of tokens/i;
const text = z.string().nullish();

const textParts = z.array(z.object({ text }));
const partSchema = z.object({ text, thinking: textParts.nullish() });

const callPieceSchema = z.object({
  index: z.int().nullish(),
  id: text,
  function: z.object({ name: text, arguments: text }).nullish(),
  extra_content: z.unknown().optional(),
});
export type CallPiece = z.output<typeof callPieceSchema>;

const chunkSchema = z.object({
  choices: z
    .array(
      z.object({
        delta: z
          .object({
            content: z.union([text, z.array(partSchema)]),
            refusal: text,
            reasoning_content: text,
            reasoning: text,
            tool_calls: z.array(callPieceSchema).nullish(),
          })
          .nullish(),
        finish_reason: text,
      }),
    )
    .nullish(),
  usage: z.object({ prompt_tokens: z.int().nullish(), completion_tokens: z.int().nullish() }).nullish(),
});
export type Chunk = z.output<typeof chunkSchema>;

/** Some APIs keep a stream alive with chunks that hold nothing. */
export const saysSomething = ({ choices }: Chunk): boolean =>
  choices?.some(({ delta }) => Object.values(delta ?? {}).some((value) => value?.length)) ?? false;

type Body = Record<string, unknown>;

interface Adaptation {
  readonly refusal: RegExp;
  /** The call gives something up by it, so it is counted, and the next call tries without it. */
  readonly warning?: Warning;
  adapt(body: Body): Body;
}

/** Some models refuse a field that they have another name for, or that would change nothing. */
const ADAPTATIONS: readonly Adaptation[] = [
  {
    refusal: /max_completion_tokens/,
    adapt: ({ max_tokens, ...rest }) => ({ max_completion_tokens: max_tokens, ...rest }),
  },
  { refusal: /top_p/, adapt: ({ top_p, ...rest }) => (top_p === 1 ? rest : { ...rest, top_p }) },
  { refusal: /stream_options/, adapt: ({ stream_options: _refused, ...rest }) => rest },
  {
    refusal: /reasoning[_ ]effort/i,
    warning: { code: "hosted_field_refused", detail: "reasoning_effort" },
    adapt: ({ reasoning_effort: _refused, ...rest }) => rest,
  },
  {
    refusal: /continue_final_message|add_generation_prompt/,
    warning: { code: "hosted_field_refused", detail: "continue_final_message" },
    adapt: ({ continue_final_message: _refused, add_generation_prompt: _too, ...rest }) => rest,
  },
  {
    // A strict format takes only a part of JSON Schema.
    refusal: /response_format|strict/,
    warning: { code: "hosted_field_refused", detail: "response_format.json_schema.strict" },
    adapt(body) {
      const format = body.response_format;
      if (!isRecord(format) || !isRecord(format.json_schema)) return body;
      return { ...body, response_format: { ...format, json_schema: { ...format.json_schema, strict: undefined } } };
    },
  },
];

const jsonOf = (body: Body, applied: readonly Adaptation[]): string =>
  JSON.stringify(applied.reduce((each, { adapt }) => adapt(each), body));

export class HostedClient {
  private readonly http: HttpClient;
  private readonly route: string;
  private needed: readonly Adaptation[] = [];

  constructor(private readonly options: HostedOptions) {
    const dispatcher = new EnvHttpProxyAgent({ headersTimeout: 0, bodyTimeout: 0 });
    this.http = new HttpClient(options.url, { key: options.apiKey, dispatcher });
    this.route = `${new URL(options.url).pathname === "/" ? "/v1" : ""}/chat/completions`;
  }

  /** Resolves once the API has taken the call. No error holds the key. What it had to give up joins `warnings`. */
  async open(body: Body, signal: AbortSignal, warnings: Warning[] = []): Promise<AsyncIterable<Chunk>> {
    const silence = engineSilence(this.options.timeoutMs, "token", signal);
    try {
      const { bytes, applied } = await this.send(body, this.needed, silence, signal);
      // Only now is it known that they helped: some errors quote the whole request.
      this.needed = applied.filter(({ warning }) => !warning);
      warnings.push(...applied.flatMap(({ warning }) => warning ?? []));
      return this.chunks(bytes, silence, signal);
    } catch (error) {
      silence.end();
      throw error;
    }
  }

  close(): Promise<void> {
    return this.http.close();
  }

  private async send(
    body: Body,
    applied: readonly Adaptation[],
    silence: Silence,
    signal: AbortSignal,
  ): Promise<{ bytes: AsyncIterable<Uint8Array>; applied: readonly Adaptation[] }> {
    const adapted = jsonOf(body, applied);
    const response = await this.http
      .open({ route: this.route, body: adapted, signal: silence.signal })
      .catch((error: unknown) => this.fail(error, signal));
    const status = response.statusCode;
    if (status === 200) return { bytes: response.body, applied };

    const said = await response.body.text().catch(messageOf);
    // These quote a part of the key, which could not be found and hidden.
    if (status === 401 || status === 403) return this.fail(`HTTP ${status}: it refused ROLLCAGE_ENGINE_KEY`, signal);
    if (![400, 413, 422].includes(status)) return this.fail(`HTTP ${status}: ${said}`, signal);
    this.refuseIfTooLong(said);
    const remedy = ADAPTATIONS.find(
      (each) => !applied.includes(each) && each.refusal.test(said) && jsonOf(body, [...applied, each]) !== adapted,
    );
    if (remedy) return this.send(body, [...applied, remedy], silence, signal);
    throw new ApiError("invalid_request", `the hosted API refused the call: ${this.http.excerpt(said)}`);
  }

  private async *chunks(body: AsyncIterable<Uint8Array>, silence: Silence, signal: AbortSignal): AsyncGenerator<Chunk> {
    const eventsIn = eventReader();
    try {
      for await (const bytes of body) {
        for (const data of eventsIn(bytes)) {
          const value = tryParseJson(data);
          if (!isRecord(value) || value.error) {
            this.refuseIfTooLong(data);
            throw new Error(data);
          }
          const chunk = checkedReply(chunkSchema, value, "it sent an unexpected event");
          if (saysSomething(chunk)) silence.heard();
          yield chunk;
        }
      }
    } catch (error) {
      this.fail(error, signal);
    } finally {
      silence.end();
    }
  }

  private refuseIfTooLong(said: string): void {
    if (!OVERFLOW.test(said)) return;
    const message = `prompt is too long. This model's maximum context length is exceeded: ${this.http.excerpt(said)}`;
    throw new ApiError("context_length_exceeded", message);
  }

  private fail(cause: unknown, signal: AbortSignal): never {
    signal.throwIfAborted();
    if (cause instanceof ApiError) throw cause;
    throw new ApiError("engine_failed", `the hosted API failed: ${this.http.excerpt(messageOf(cause))}`);
  }
}
