// Lowers an OpenAI Responses request to the one message form.
import { z } from "zod";
import type { Validate } from "../../../common/http/body.js";
import type { Memory, Message, ModelCall } from "../../turn/types.js";
import type { Recall } from "../dialect.js";
import type { ReadImage } from "../images.js";
import { LoweredItems } from "../lowered-items.js";
import { invalid, Lowering, listOrText, unsupported } from "../lowering.js";
import { outputFormatOf } from "../openai-format.js";
import { InputReader, itemSchema, type Settings, settingsSchema } from "./items.js";
import { type AnyTool, anyToolSchema, choiceSchema, ToolSet } from "./tools.js";

export const RESPONSE_ID_PREFIX = "resp_";

const requestSchema = settingsSchema.extend({
  model: z.string().nullish(),
  instructions: z.string().nullish(),
  input: listOrText(z.unknown(), (content) => ({ role: "user", content })),
  previous_response_id: z.string().nullish(),
  conversation: unsupported("use previous_response_id"),
  prompt: unsupported("send its text"),
  background: unsupported("wait for the reply, or stream it", false),
  tools: z.array(anyToolSchema).nullish(),
  tool_choice: choiceSchema,
  parallel_tool_calls: z.boolean().nullish(),
  max_output_tokens: z.int().positive().nullish(),
  prompt_cache_options: z.looseObject({ prewarm: z.boolean().nullish() }).nullish(),
  store: z.boolean().nullish(),
  stream: z.boolean().nullish(),
});
export type ResponsesRequest = z.output<typeof requestSchema>;

class LoweredInput extends LoweredItems {}

/** What a call takes over from the response that it names. */
function inherited(
  id: string | null | undefined,
  recall: Recall,
): { messages: readonly Message[]; tools: AnyTool[][] } {
  if (!id) return { messages: [], tools: [] };
  const replyId = id.startsWith(RESPONSE_ID_PREFIX) ? id.slice(RESPONSE_ID_PREFIX.length) : "";
  const messages = recall.conversation(replyId);
  if (!messages) throw invalid("previous_response_id: this session has no such response");
  return { messages, tools: recall.addedTools(replyId) as AnyTool[][] };
}

/** Of each setting, the last that is given counts. */
function lowerSettings(all: Settings[], lowering: Lowering): Pick<ModelCall, "outputFormat" | "reasoningEffort"> {
  for (const { reasoning, text } of all) {
    lowering.account(reasoning, ["effort"], "reasoning.");
    lowering.account(text, ["format"], "text.");
  }
  return {
    outputFormat: outputFormatOf(all.findLast(({ text }) => text?.format)?.text?.format),
    reasoningEffort: all.findLast(({ reasoning }) => reasoning?.effort)?.reasoning?.effort ?? undefined,
  };
}

export function readResponsesRequest(
  body: unknown,
  recall: Recall,
  check: Validate,
  readImage?: ReadImage,
  memory?: Memory,
): { request: ResponsesRequest; tools: ToolSet; call: ModelCall } {
  const request = check(requestSchema, body);
  const lowering = new Lowering(readImage, memory);
  lowering.account(body as object, Object.keys(requestSchema.shape));
  lowering.account(request.prompt_cache_options, ["prewarm"], "prompt_cache_options.");

  const { instructions } = request;
  const tools = new ToolSet(lowering);
  tools.add(request.tools ?? [], ["tools"]);
  const earlier = inherited(request.previous_response_id, recall);
  lowering.inherit(earlier.messages);
  const system: Message[] = instructions ? [{ role: "system", content: instructions }] : [];
  const input = new InputReader(system.concat(earlier.messages), tools, recall, lowering);
  for (const list of earlier.tools) input.addTools(list, ["previous_response_id"]);
  lowering.each(LoweredInput, request.input, input.messages, (item, at) => {
    input.add(check(itemSchema, item, ["input", at]), at);
    return !input.hasState;
  });

  const { toolChoice, allowedTools } = request.tool_choice;
  const call = lowering.finish({
    model: request.model,
    messages: input.messages,
    tools: tools.shown,
    toolChoice,
    allowedTools: allowedTools && tools.namesOf(allowedTools),
    // They would be stored with every turn, and a client that stores nothing never names a response.
    addedTools: input.addedTools.length > 0 && request.store !== false ? input.addedTools : undefined,
    singleCall: request.parallel_tool_calls === false,
    maxTokens: request.prompt_cache_options?.prewarm ? 0 : request.max_output_tokens,
    instructionsLength: instructions?.length ?? 0,
    ...lowerSettings([request, ...input.updates], lowering),
  });
  return { request, tools, call };
}
