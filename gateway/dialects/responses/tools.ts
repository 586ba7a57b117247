// The model knows only flat functions, so the Responses API's other tools are shown as such, and calls are mapped back.
import { z } from "zod";
import { validate } from "../../../common/http/body.js";
import { tryParseObject } from "../../../common/json.js";
import type { ToolCall } from "../../turn/types.js";
import { type FunctionTool, functionTool, invalid, type Lowering } from "../lowering.js";
import type { Json } from "../wire.js";

export const anyToolSchema = z.looseObject({ type: z.string() });

const named = z.object({ name: z.string().min(1), description: z.string().nullish() });
const namespaceSchema = named.extend({ tools: z.array(anyToolSchema) });
const functionSchema = named.extend({ parameters: z.unknown().optional(), strict: z.boolean().nullish() });
const customSchema = named.extend({
  format: z.object({ syntax: z.string().optional(), definition: z.string().optional() }).nullish(),
});

interface Origin {
  readonly name: string;
  readonly namespace: string | undefined;
  readonly isCustom: boolean;
}

export const flatName = (name: string, namespace?: string | null): string =>
  namespace ? `${namespace}__${name}` : name;

/** A custom tool takes free text, which the model writes as this function's one argument. */
export const customArguments = (input: string): string => JSON.stringify({ input });

export class ToolSet {
  readonly shown: FunctionTool[] = [];
  private readonly origins = new Map<string, Origin>();

  constructor(
    tools: readonly z.output<typeof anyToolSchema>[],
    private readonly lowering: Lowering,
  ) {
    for (const [at, tool] of tools.entries()) {
      if (tool.type !== "namespace") {
        this.add(tool, ["tools", at]);
        continue;
      }
      const namespace = validate(namespaceSchema, tool, ["tools", at]);
      for (const [inner, each] of namespace.tools.entries()) this.add(each, ["tools", at, "tools", inner], namespace);
    }
  }

  /** The output item for a call, and the field of it that holds the payload. */
  item(
    { id, name, arguments: text }: ToolCall,
    itemId: string,
  ): { item: Json; field: "input" | "arguments"; payload: string } {
    const { isCustom, ...origin } = this.origins.get(name) ?? { name, isCustom: false };
    const common = { call_id: id, ...origin, status: "completed" };
    if (!isCustom)
      return { item: { type: "function_call", id: `fc_${itemId}`, ...common }, field: "arguments", payload: text };
    // Arguments of another shape go to the tool as they are, and the model reads what it makes of them.
    const { input } = tryParseObject(text) ?? {};
    const payload = typeof input === "string" ? input : text;
    return { item: { type: "custom_tool_call", id: `ctc_${itemId}`, ...common }, field: "input", payload };
  }

  private add(tool: z.output<typeof anyToolSchema>, path: PropertyKey[], namespace?: z.output<typeof named>): void {
    if (tool.type !== "function" && tool.type !== "custom") {
      this.lowering.ignoreTool(tool.type);
      return;
    }
    const { name, description } = validate(named, tool, path);
    const flat = flatName(name, namespace?.name);
    if (this.origins.has(flat)) throw invalid(`tools: two of them would be shown to the model as ${flat}`);
    this.origins.set(flat, { name, namespace: namespace?.name, isCustom: tool.type === "custom" });
    const described = namespace?.description ? `${namespace.description}\n${description ?? ""}` : description;
    this.shown.push(functionTool(flat, described, this.parametersOf(tool, path)));
  }

  private parametersOf(tool: z.output<typeof anyToolSchema>, path: PropertyKey[]): unknown {
    this.lowering.account(
      tool,
      ["type", ...Object.keys((tool.type === "function" ? functionSchema : customSchema).shape)],
      "tools[].",
    );
    if (tool.type === "function") {
      const { parameters, strict } = validate(functionSchema, tool, path);
      if (strict) this.lowering.ignore("tools[].strict");
      return parameters;
    }
    const { syntax, definition } = validate(customSchema, tool, path).format ?? {};
    // The grammar is shown, and not enforced.
    if (definition) this.lowering.ignore("tools[].format");
    const description = definition ? `Text in this ${syntax} grammar:\n${definition}` : "Free text.";
    return { type: "object", properties: { input: { type: "string", description } }, required: ["input"] };
  }
}
