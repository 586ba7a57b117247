// The tools of a Chat Completions request, and the form that each one's calls take.
import { z } from "zod";
import { orDefault } from "../../../common/json.js";
import type { ToolCall } from "../../turn/types.js";
import { byType, type CallParts, type FunctionTool, functionTool, invalid, type Lowering } from "../lowering.js";
import { type Choice, customInput, customParameters, grammarSchema, toolChoiceSchema } from "../openai-tools.js";
import type { Json } from "../wire.js";

const name = z.string().min(1);
const namedFunction = z.object({
  type: z.literal("function"),
  function: z.object({ name, strict: z.unknown().optional() }),
});
const namedCustom = z.object({
  type: z.literal("custom"),
  custom: z.object({
    name,
    description: z.string().nullish(),
    format: z.object({ grammar: grammarSchema.nullish() }).nullish(),
  }),
});
const whyRefused = (): string => "a tool must be of the type function or custom";

const toolSchema = byType([namedFunction, namedCustom], whyRefused);
type Tool = z.output<typeof toolSchema>;

const nameOf = (tool: Tool): string => (tool.type === "function" ? tool.function.name : tool.custom.name);

const allowed = z.object({
  type: z.literal("allowed_tools"),
  allowed_tools: z.object({ mode: z.enum(["auto", "required"]), tools: z.array(toolSchema) }),
});

const choiceSchema = toolChoiceSchema(
  byType([namedFunction, namedCustom, allowed], whyRefused).transform((choice): Choice => {
    if (choice.type !== "allowed_tools") return { toolChoice: { name: nameOf(choice) } };
    return { toolChoice: choice.allowed_tools.mode, allowedTools: choice.allowed_tools.tools.map(nameOf) };
  }),
);

export const toolFields = z.object({
  tools: orDefault(z.array(toolSchema), []),
  tool_choice: choiceSchema,
  parallel_tool_calls: z.boolean().nullish(),
  web_search_options: z.unknown().optional(),
  /** The older form of the first two. It has one call in a reply, with no id. */
  functions: orDefault(z.array(namedFunction.shape.function), []),
  function_call: z.union([z.enum(["auto", "none"]), z.object({ name })], "must be auto, none or {name}").nullish(),
});
type ToolFields = z.output<typeof toolFields>;

/** A function is shown as it was sent in `body`, not as parsed: the template prints every key, in order. */
export function lowerTools(
  request: ToolFields,
  body: unknown,
  lowering: Lowering,
): Choice & Pick<CallParts, "tools" | "singleCall"> {
  const sent = body as { tools: (FunctionTool & { cache_control?: unknown })[]; functions: FunctionTool["function"][] };
  const choice = request.function_call ? { toolChoice: request.function_call } : request.tool_choice;
  if (request.web_search_options) lowering.ignoreTool("web_search");
  if (request.functions.length > 0) {
    if (request.tools.length > 0) throw invalid("functions: they cannot be sent beside tools");
    return { tools: sent.functions.map((each) => ({ type: "function", function: each })), singleCall: true, ...choice };
  }
  const tools = request.tools.map((tool, at) => {
    if (tool.type === "custom") {
      const { name, description, format } = tool.custom;
      return functionTool(name, description, customParameters(format?.grammar, lowering));
    }
    if (tool.function.strict === true) lowering.ignore("tools[].strict");
    const { cache_control: _moves, ...kept } = sent.tools[at] as (typeof sent.tools)[number];
    return kept;
  });
  return { tools, singleCall: request.parallel_tool_calls === false, ...choice };
}

/** A reply's calls, in the form in which their tools were offered. */
export function wireCalls(
  { tools, functions }: ToolFields,
  calls: readonly ToolCall[],
): { tool_calls?: Json[]; function_call?: Json } {
  const [first] = calls;
  if (!first) return {};
  if (functions.length > 0) return { function_call: { name: first.name, arguments: first.arguments } };
  const custom = new Set(tools.flatMap((tool) => (tool.type === "custom" ? tool.custom.name : [])));
  const wireCall = ({ id, name, arguments: text }: ToolCall): Json =>
    custom.has(name)
      ? { id, type: "custom", custom: { name, input: customInput(text) } }
      : { id, type: "function", function: { name, arguments: text } };
  return { tool_calls: calls.map(wireCall) };
}
