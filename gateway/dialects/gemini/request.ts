// Lowers a Gemini request to the one message form.
import { type Validate, validate } from "../../../common/http/body.js";
import type { Memory, ModelCall } from "../../turn/types.js";
import type { Recall } from "../dialect.js";
import type { ReadImage } from "../images.js";
import { withImpliedPrefill } from "../implied-prefill.js";
import { type CallParts, type FunctionTool, functionTool, Lowering } from "../lowering.js";
import { toMessages } from "./contents.js";
import { parametersSchema } from "./json-schema.js";
import { checkModalities, outputFormatOf } from "./output-format.js";
import {
  declarationShape,
  type GeminiRequest,
  type GenerationConfig,
  generationShape,
  requestSchema,
  requestShape,
} from "./schema.js";

function toTools({ tools }: GeminiRequest, lowering: Lowering): FunctionTool[] {
  return tools.flatMap(({ functionDeclarations, ...hosted }) => {
    for (const [kind, value] of Object.entries(hosted)) if (value !== null) lowering.ignoreTool(kind);
    return functionDeclarations.map((declaration) => {
      const { name, description, parameters, parametersJsonSchema } = declaration;
      lowering.account(declaration, Object.keys(declarationShape), "functionDeclarations[].");
      return functionTool(name, description, parametersJsonSchema ?? parametersSchema(parameters));
    });
  });
}

function toToolChoice(
  { toolConfig }: GeminiRequest,
  lowering: Lowering,
): Pick<CallParts, "toolChoice" | "allowedTools"> {
  const config = toolConfig?.functionCallingConfig;
  lowering.account(toolConfig, ["functionCallingConfig"], "toolConfig.");
  lowering.account(config, ["mode", "allowedFunctionNames"], "functionCallingConfig.");
  // It also promises calls that fit their schemas.
  if (config?.mode === "VALIDATED") lowering.ignore("functionCallingConfig.mode");
  if (config?.mode === "NONE") return { toolChoice: "none" };
  const names = config?.allowedFunctionNames ?? [];
  const [name] = names;
  if (config?.mode === "ANY" && name && names.length === 1) return { toolChoice: { name } };
  return { toolChoice: config?.mode === "ANY" ? "required" : "auto", ...(name && { allowedTools: names }) };
}

function toEffort({ thinkingConfig: config }: GenerationConfig, lowering: Lowering): string | undefined {
  lowering.account(config, ["includeThoughts", "thinkingLevel", "thinkingBudget"], "thinkingConfig.");
  const { thinkingBudget: budget, thinkingLevel: level } = config ?? {};
  if (budget === 0) return "none";
  // -1 leaves the length to the model.
  if (budget && budget > 0) lowering.ignore("thinkingConfig.thinkingBudget");
  if (level && !/unspecified/i.test(level)) return level.toLowerCase();
  return budget ? "auto" : undefined;
}

export function readGeminiRequest(
  body: unknown,
  model: string,
  recall: Recall,
  check: Validate,
  readImage?: ReadImage,
  memory?: Memory,
): { showsThoughts: boolean; call: ModelCall } {
  const request = validate(requestSchema, body);
  const config = request.generationConfig;
  const lowering = new Lowering(readImage, memory);
  lowering.account(request, Object.keys(requestShape));
  lowering.account(config, Object.keys(generationShape), "generationConfig.");
  checkModalities(config, lowering);
  if (request.safetySettings?.length) lowering.ignore("safetySettings");

  const parts = {
    model,
    messages: toMessages(request, check, lowering),
    tools: toTools(request, lowering),
    ...toToolChoice(request, lowering),
    maxTokens: config.maxOutputTokens,
    stop: config.stopSequences,
    outputFormat: outputFormatOf(config),
    reasoningEffort: toEffort(config, lowering),
  };
  const call = lowering.finish(withImpliedPrefill(parts, recall, lowering));
  return { showsThoughts: config.thinkingConfig?.includeThoughts !== false, call };
}
