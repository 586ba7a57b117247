import { createParser } from "eventsource-parser";
import { Agent, type Dispatcher, request } from "undici";
import { z } from "zod";
import { describeIssues, InputError, messageOf } from "../../src/shared/errors.js";
import { isRecord, tryParseJson } from "../../src/shared/json.js";
import { displayUrl, joinUrl } from "../../src/shared/url.js";
import type { FinishReason } from "../types.js";
import { promptDigest } from "./digests.js";
import type { Engine, EngineRequest, EngineSink, LogprobsMode } from "./engine.js";

export interface VllmOptions {
  readonly url: string;
  readonly modelName?: string | undefined;
  readonly contextLength?: number | undefined;
  readonly apiKey?: string | undefined;
  /** The longest silence, before the headers or between two events. */
  readonly timeoutMs: number;
  /** A flag of the server that its API does not reveal. */
  readonly logprobsMode: LogprobsMode;
}

const modelsSchema = z.object({ data: z.array(z.object({ id: z.string(), max_model_len: z.int().nullish() })).min(1) });

const eventSchema = z.object({
  choices: z.array(
    z.object({
      text: z.string().nullish(),
      token_ids: z.array(z.unknown()).nullish(),
      prompt_token_ids: z.array(z.number()).nullish(),
      logprobs: z.object({ token_logprobs: z.array(z.unknown()) }).nullish(),
      finish_reason: z.string().nullish(),
    }),
  ),
  usage: z.object({ prompt_tokens: z.int(), completion_tokens: z.int().nullish() }).nullish(),
});
type Event = z.output<typeof eventSchema>;

function parseEvent(data: string): Event {
  const value = tryParseJson(data);
  if (value === undefined) throw new Error(`it sent an event that is not JSON: ${data.slice(0, 300)}`);
  if (isRecord(value) && (value.error || value.object === "error")) throw new Error(data.slice(0, 300));
  const event = eventSchema.safeParse(value);
  if (!event.success) throw new Error(`it sent an unexpected event: ${describeIssues(event.error)}`);
  return event.data;
}

/** Every value is sent, since the server fills gaps from the model's generation config. */
function requestBody(model: string, promptJson: string, { sampling, stopIds }: EngineRequest): string {
  const settings = JSON.stringify({
    model,
    ...sampling,
    min_p: 0,
    repetition_penalty: 1,
    presence_penalty: 0,
    frequency_penalty: 0,
    stop_token_ids: stopIds,
    logprobs: 0,
    return_token_ids: true,
    skip_special_tokens: false,
    stream: true,
    stream_options: { include_usage: true },
  });
  return `${settings.slice(0, -1)},"prompt":${promptJson}}`;
}

async function readStream(
  body: AsyncIterable<Uint8Array>,
  sent: EngineRequest,
  sink: EngineSink,
): Promise<FinishReason> {
  const { promptIds } = sent;
  let finishReason: string | null | undefined;
  let received = 0;
  const parser = createParser({
    onEvent({ data }) {
      if (data === "[DONE]") return;
      const { choices, usage } = parseEvent(data);
      for (const { text, token_ids: ids, prompt_token_ids: echo, logprobs, finish_reason } of choices) {
        if (echo && (echo.length !== promptIds.length || echo.some((id, at) => id !== promptIds[at])))
          throw new Error("it echoed a prompt that differs from the one sent");
        if (text && !ids) throw new Error("it sent text with no token ids; it must support return_token_ids");
        sink.onTokens(ids ?? [], logprobs?.token_logprobs ?? []);
        received += ids?.length ?? 0;
        finishReason ??= finish_reason;
      }
      if (usage && usage.prompt_tokens !== promptIds.length)
        throw new Error(`it counted ${usage.prompt_tokens} prompt tokens, but was sent ${promptIds.length}`);
      if (usage && (usage.completion_tokens ?? received) !== received)
        throw new Error(`it counted ${usage.completion_tokens} sampled tokens, but sent ${received}`);
    },
  });
  const utf8 = new TextDecoder();
  for await (const chunk of body) parser.feed(utf8.decode(chunk, { stream: true }));
  if (finishReason === "stop" || finishReason === "length") return finishReason;
  throw new Error(
    finishReason ? `it ended the generation with "${finishReason}"` : "its stream ended with no finish reason",
  );
}

/** A client for vLLM's `/v1/completions`, with token ids in both directions. */
export async function connectVllm(options: VllmOptions, cancel?: AbortSignal): Promise<Engine> {
  const base = options.url.replace(/\/v1\/?(?=\?|$)/, "");
  const dispatcher = new Agent({ headersTimeout: options.timeoutMs, bodyTimeout: options.timeoutMs });
  const headers = {
    "content-type": "application/json",
    ...(options.apiKey && { authorization: `Bearer ${options.apiKey}` }),
  };
  const send = async (
    route: string,
    more: Partial<Dispatcher.RequestOptions>,
  ): Promise<Dispatcher.ResponseData["body"]> => {
    const response = await request(joinUrl(base, route), { dispatcher, headers, ...more });
    if (response.statusCode === 200) return response.body;
    throw new Error(`HTTP ${response.statusCode}: ${(await response.body.text()).slice(0, 300)}`);
  };

  const models = await send("/v1/models", { signal: cancel, headersTimeout: 30_000, bodyTimeout: 30_000 })
    .then(async (body) => modelsSchema.parse(await body.json()).data)
    .catch((error: unknown) => {
      // With both given, an engine that is still loading, or has no model list, can be used.
      if (options.modelName && options.contextLength) return [{ id: options.modelName, max_model_len: null }];
      throw new InputError(`--engine: cannot list the models at ${displayUrl(base)}: ${messageOf(error)}`);
    });
  const served = models.find(({ id }) => id === (options.modelName ?? id));
  if (!served) throw new InputError(`--engine-model: the engine serves only ${models.map(({ id }) => id).join(", ")}`);

  return {
    modelName: served.id,
    contextLength: served.max_model_len ?? null,
    logprobsMode: () => options.logprobsMode,
    async generate(sent, sink, signal) {
      const promptJson = `[${sent.promptIds.join(",")}]`;
      const body = await send("/v1/completions", {
        method: "POST",
        signal,
        body: requestBody(served.id, promptJson, sent),
      });
      sink.onPrompt(promptDigest(promptJson));
      return readStream(body, sent, sink);
    },
    close: () => dispatcher.destroy(),
  };
}
