// The shape of a Gemini request. As on Google's servers, names can be in snake_case, and a list of one can be bare.
import { z } from "zod";
import { isRecord } from "../../../common/json.js";
import { MAX_MESSAGES, stopSchema, unsupported } from "../lowering.js";

export function withCamelKeys(value: unknown): unknown {
  if (!isRecord(value)) return value;
  const camel = (key: string): string => key.replace(/_([a-z])/g, (_, letter: string) => letter.toUpperCase());
  return Object.fromEntries(Object.entries(value).map(([key, member]) => [camel(key), member]));
}

const fields = <Shape extends z.ZodRawShape>(shape: Shape): z.ZodType<z.output<z.ZodObject<Shape, z.core.$loose>>> =>
  z.preprocess(withCamelKeys, z.looseObject(shape));

const list = <T>(item: z.ZodType<T>): z.ZodType<T[]> =>
  z.preprocess((value) => (isRecord(value) ? [value] : (value ?? [])), z.array(item).max(MAX_MESSAGES));

const object = z.record(z.string(), z.unknown()).nullish();
const media = fields({ mimeType: z.string().nullish(), data: z.string().nullish() }).nullish();
const hosted = unsupported("it belongs to a tool that Google's servers run");
const notText = unsupported("the model writes only text");

/** In the order of their numbers, which Google's gRPC-based clients send over REST. */
const MODES = ["MODE_UNSPECIFIED", "AUTO", "ANY", "NONE", "VALIDATED"] as const;

export const callShape = {
  id: z.string().nullish(),
  name: z.string(),
  args: object,
  partialArgs: unsupported("send the whole of args"),
};

export const resultShape = {
  id: z.string().nullish(),
  name: z.string(),
  response: object,
  parts: list(fields({ inlineData: media, fileData: media })),
};

export const partShape = {
  text: z.string().nullish(),
  thought: z.boolean().nullish(),
  thoughtSignature: z.string().nullish(),
  functionCall: fields(callShape).nullish(),
  functionResponse: fields(resultShape).nullish(),
  inlineData: media,
  fileData: media,
  executableCode: hosted,
  codeExecutionResult: hosted,
  toolCall: hosted,
  toolResponse: hosted,
};
const partSchema = fields(partShape);
export type Part = z.output<typeof partSchema>;

export const contentSchema = fields({
  role: z.enum(["", "user", "model", "function", "tool"]).nullish(),
  parts: list(partSchema),
});

export const declarationShape = {
  name: z.string().min(1),
  description: z.string().nullish(),
  parameters: z.unknown().optional(),
  parametersJsonSchema: z.unknown().optional(),
};

export const generationShape = {
  maxOutputTokens: z.int().positive().nullish(),
  stopSequences: stopSchema,
  candidateCount: z.literal(1, "must be 1; send one request for each sample").nullish(),
  responseMimeType: z.string().nullish(),
  responseSchema: object,
  responseJsonSchema: object,
  responseFormat: list(
    fields({
      text: fields({ mimeType: z.string().nullish(), schema: object }).nullish(),
      audio: notText,
      image: notText,
      video: notText,
    }),
  ),
  responseModalities: z.array(z.string()).nullish(),
  translationConfig: unsupported("ask for a translation in the prompt"),
  thinkingConfig: fields({
    includeThoughts: z.boolean().nullish(),
    thinkingBudget: z.number().nullish(),
    thinkingLevel: z.string().nullish(),
  }).nullish(),
};
const generationSchema = fields(generationShape);
export type GenerationConfig = z.output<typeof generationSchema>;

export const requestShape = {
  model: z.string().nullish(),
  contents: list(z.unknown()),
  systemInstruction: z.preprocess(
    (value) => (typeof value === "string" ? { parts: { text: value } } : value),
    fields({ parts: list(partSchema) }).nullish(),
  ),
  tools: list(fields({ functionDeclarations: list(fields(declarationShape)) })),
  toolConfig: fields({
    functionCallingConfig: fields({
      mode: z
        .preprocess((mode) => (typeof mode === "number" ? MODES[mode] : String(mode).toUpperCase()), z.enum(MODES))
        .nullish(),
      allowedFunctionNames: z.array(z.string()).nullish(),
    }).nullish(),
  }).nullish(),
  generationConfig: z.preprocess((value) => value ?? {}, generationSchema),
  safetySettings: z.array(z.unknown()).nullish(),
  cachedContent: unsupported("send the contents"),
  continuationToken: unsupported("no reply of ours asks to be continued"),
};

/** `countTokens` can wrap the request. */
export const requestSchema = z.preprocess((body) => {
  const outer = withCamelKeys(body);
  return (isRecord(outer) && outer.generateContentRequest) || body;
}, fields(requestShape));
export type GeminiRequest = z.output<typeof requestSchema>;
