// Makes an engine of a server's wire format.
import { z } from "zod";
import { LOGPROBS_MODES, type Sampling } from "../../common/api.js";
import { InputError, messageOf } from "../../common/errors.js";
import type { FinishReason } from "../turn/types.js";
import {
  EngineAborted,
  EngineBusy,
  type EngineRequest,
  EngineUnavailable,
  type LogprobsMode,
  type Served,
  type ServerEngine,
  type TokenSink,
} from "./engine.js";
import { engineSilence, nullIfNoRoute, type PromptFastPaths, ServerHttp } from "./http.js";
import { Ranks } from "./ranks.js";

export interface ServerOptions {
  readonly url: string;
  readonly modelName?: string | undefined;
  readonly contextLength?: number | undefined;
  readonly apiKey?: string | undefined;
  /** The longest wait for a token. */
  readonly timeoutMs: number;
  /** What the user knows of a setting that the server's API does not reveal. */
  readonly logprobsMode: LogprobsMode;
  readonly fastPaths?: PromptFastPaths;
}

const modelSchema = z.object({
  id: z.string(),
  max_model_len: z.int().positive().nullish(),
  /** The base model of a LoRA adapter. */
  parent: z.string().nullish(),
  /** Only our own shim states the rest. */
  logprobs_mode: z.enum(LOGPROBS_MODES).optional().catch(undefined),
  salts_cache: z.boolean().optional().catch(undefined),
  takes_schema: z.boolean().optional().catch(undefined),
  takes_images: z.boolean().optional().catch(undefined),
  gives_routes: z.boolean().optional().catch(undefined),
});
const modelsSchema = z.object({ data: z.array(modelSchema).min(1) });
const tokensSchema = z.object({ tokens: z.array(z.int()) });

export interface Server {
  readonly http: ServerHttp;
  readonly model: z.output<typeof modelSchema>;
}

/** What differs between kinds of server. */
export interface WireFormat {
  /** The most that a prompt and its reply can hold together, where that is not the model list's `max_model_len`. */
  usableLength?(server: Server, signal: AbortSignal | undefined): Promise<number | null>;
  /** What the logprobs mean when the user has not said. */
  logprobsMode(sampling: Sampling, model: Server["model"]): LogprobsMode;
  saltsCache(model: Server["model"]): boolean;
  takesSchema(model: Server["model"]): boolean;
  takesImages?(model: Server["model"]): boolean;
  givesRoutes?(model: Server["model"]): boolean;
  readonly repliesWhole?: boolean;
  /** It samples from whatever it holds, and so is asked what that is before each call. */
  readonly ignoresModelName?: boolean;
  /** Whether a weight update has given the model `name` the name `listed`. */
  isRenamed?(http: ServerHttp, name: string, listed: string, signal: AbortSignal | undefined): Promise<boolean>;
  /** For a server whose requests can name a data-parallel rank: how many it has. */
  countRanks?(http: ServerHttp, signal: AbortSignal): Promise<number>;
  /** The body for `/tokenize`. */
  tokenizeBody(text: string): object;
  generate(server: Server, request: EngineRequest, sink: TokenSink, signal: AbortSignal): Promise<FinishReason>;
}

/** Servers fill what a request leaves out from the model's generation config, or from their own flags. */
export const NO_PENALTIES = { min_p: 0, repetition_penalty: 1, presence_penalty: 0, frequency_penalty: 0 } as const;

export function checkPromptCount(counted: number, sent: number): void {
  if (counted !== sent) throw new Error(`it counted ${counted} prompt tokens, but was sent ${sent}`);
}

/** A server that never records routes would otherwise pass for one that keeps losing them. */
export const lostRoutes = (): Error =>
  new EngineAborted("it aborted with no routed experts; was it started with --enable-return-routed-experts?");

export function finishReasonOf(reported: string | null | undefined): FinishReason {
  if (reported === "stop" || reported === "length") return reported;
  if (!reported) throw new EngineUnavailable("its stream ended with no finish reason");
  const message = `it ended the generation with "${reported}"`;
  throw reported === "abort" ? new EngineAborted(message) : new Error(message);
}

async function listedModel(
  format: WireFormat,
  http: ServerHttp,
  name: string | undefined,
  signal: AbortSignal | undefined,
): Promise<Server["model"]> {
  const { data: models } = await http.lookUp("/v1/models", modelsSchema, signal);
  const listed = models.find(({ id }) => id === (name ?? id));
  const whole = models.find(({ parent }) => !parent);
  if (!listed && name && whole && (await format.isRenamed?.(http, name, whole.id, signal)))
    return { ...whole, id: name };
  if (!listed) throw new InputError(`--engine-model: the engine serves only ${models.map(({ id }) => id).join(", ")}`);
  const stated = listed.max_model_len ?? models.find(({ id }) => id === listed.parent)?.max_model_len ?? null;
  return { ...listed, max_model_len: stated };
}

async function discover(
  format: WireFormat,
  http: ServerHttp,
  name: string | undefined,
  signal: AbortSignal | undefined,
): Promise<{ model: Server["model"]; served: Served }> {
  const model = await listedModel(format, http, name, signal);
  const length = format.usableLength ? await format.usableLength({ http, model }, signal) : model.max_model_len;
  return { model, served: { contextLength: length ?? null, base: model.parent ?? null } };
}

export async function connectWith(
  format: WireFormat,
  options: ServerOptions,
  cancel?: AbortSignal,
): Promise<ServerEngine> {
  const { modelName, timeoutMs } = options;
  const http = new ServerHttp(options.url, options.apiKey, timeoutMs, options.fastPaths);
  const { model, served } = await discover(format, http, modelName, cancel).catch(async (error: unknown) => {
    // With both given, an engine that is still loading, or has no model list, can be used.
    if (modelName && options.contextLength && !(error instanceof InputError))
      return { model: { id: modelName }, served: null };
    await http.client.close();
    if (error instanceof InputError) throw error;
    const where = http.client.address;
    throw new InputError(`--engine: cannot list the models at ${where}: ${messageOf(error)}`);
  });

  const ranks = new Ranks(async (signal) => (await format.countRanks?.(http, signal)) ?? 1);
  if (served) await ranks.recount();

  async function generate(request: EngineRequest, sink: TokenSink, cancelled: AbortSignal): Promise<FinishReason> {
    const silence = engineSilence(timeoutMs, "token", cancelled);
    const watched: TokenSink = {
      notePrompt: (digest) => sink.notePrompt(digest),
      noteExpandedPrompt: (ids) => sink.noteExpandedPrompt(ids),
      noteVersions: (versions) => sink.noteVersions(versions),
      noteRoutes: (routes) => sink.noteRoutes(routes),
      push(batch) {
        if (batch.ids.length > 0) silence.heard();
        sink.push(batch);
      },
    };
    try {
      const now = format.ignoresModelName ? await listedModel(format, http, model.id, silence.signal) : model;
      return await ranks.run(request.sessionId, (rank) =>
        format.generate({ http, model: now }, { rank, ...request }, watched, silence.signal),
      );
    } finally {
      silence.end();
    }
  }

  return {
    modelName: model.id,
    saltsCache: format.saltsCache(model),
    takesSchema: format.takesSchema(model),
    takesImages: format.takesImages?.(model) ?? false,
    givesRoutes: format.givesRoutes?.(model) ?? false,
    get repliesWhole() {
      return format.repliesWhole ?? http.cannotStream;
    },
    contextLength: served?.contextLength ?? null,
    served,
    timeoutMs,
    get isConnected() {
      return http.client.hasIdleConnection;
    },
    logprobsMode: (sampling) =>
      options.logprobsMode === "unknown" ? format.logprobsMode(sampling, model) : options.logprobsMode,
    generate,
    tokenize: (text, signal) =>
      http
        .lookUp("/tokenize", tokensSchema, signal, { model: model.id, ...format.tokenizeBody(text) })
        .then(({ tokens }) => tokens, nullIfNoRoute),
    ping: (signal) => http.ping(signal),
    describe: (signal) =>
      discover(format, http, model.id, signal).then(
        (now) => now.served,
        (error: unknown) => {
          // It may have no list at all. One that reads the name in each call refuses another model by itself.
          if (served || format.ignoresModelName || error instanceof InputError || error instanceof EngineBusy)
            throw error;
          return null;
        },
      ),
    release(sessionId) {
      ranks.release(sessionId);
      options.fastPaths?.promptWriter?.release?.(sessionId);
    },
    close: () => http.client.close(),
  };
}
