// The model knows only flat functions, so the Responses API's other tools are shown as such, and calls are mapped back.
import { z } from "zod";
import { validate } from "../../../common/http/body.js";
import type { ToolCall } from "../../turn/types.js";
import { byType, type FunctionTool, flatName, functionTool, invalid, type Lowering } from "../lowering.js";
import { type Choice, customInput, customParameters, grammarSchema, toolChoiceSchema } from "../openai-tools.js";
import type { Json } from "../wire.js";
import { CLIENT_TOOLS, type ClientTool } from "./client-tools.js";
import { type ItemKind, itemId } from "./item-ids.js";

export const anyToolSchema = z.looseObject({ type: z.string() });
export type AnyTool = z.output<typeof anyToolSchema>;

const named = z.object({ name: z.string().min(1), description: z.string().nullish() });
const namespaceSchema = named.extend({ tools: z.array(anyToolSchema) });
const functionSchema = named.extend({ parameters: z.unknown().optional(), strict: z.boolean().nullish() });
const customSchema = named.extend({ format: grammarSchema.nullish() });
const skill = z.object({ name: z.string(), description: z.string(), path: z.string() });
const clientSchema = z.object({
  description: z.string().nullish(),
  parameters: z.unknown().optional(),
  execution: z.string().nullish(),
  environment: z.object({ skills: z.array(skill).nullish() }).nullish(),
});
const placeSchema = z.object({
  allowed_callers: z.array(z.string()).nullish(),
  environment: z.object({ type: z.string() }).nullish(),
});

const ownTool = z.object({ type: z.enum(["function", "custom"]), name: z.string(), namespace: z.string().nullish() });
const clientTool = z.object({ type: z.enum([...CLIENT_TOOLS.keys()]) });
const allowed = z.object({
  type: z.literal("allowed_tools"),
  mode: z.enum(["auto", "required"]),
  tools: z.array(z.object({ type: z.string(), name: z.string().nullish(), namespace: z.string().nullish() })),
});

export const choiceSchema = toolChoiceSchema(
  byType([ownTool, clientTool, allowed], () => "the model is not shown such a tool").transform((choice): Choice => {
    if (!("tools" in choice))
      return { toolChoice: { name: "name" in choice ? flatName(choice.name, choice.namespace) : choice.type } };
    const names = choice.tools.map(({ type, name, namespace }) => (name ? flatName(name, namespace) : type));
    return { toolChoice: choice.mode, allowedTools: names };
  }),
);

/** Whether the model calls it and the client runs it. */
function isForClient(tool: AnyTool, path: PropertyKey[]): boolean {
  if (tool.type !== "function" && tool.type !== "custom" && !CLIENT_TOOLS.has(tool.type)) return false;
  if (tool.type === "tool_search" && tool.execution !== "client") return false;
  if (!tool.environment && !tool.allowed_callers) return true;
  const { environment, allowed_callers: callers } = validate(placeSchema, tool, path);
  return (environment?.type ?? "local") === "local" && (callers?.includes("direct") ?? true);
}

interface Entry {
  readonly type: string;
  readonly name: string;
  readonly namespace?: string | undefined;
  readonly shown: FunctionTool;
}

export interface CallItem {
  readonly item: Json;
  /** The item's field that is streamed, if every release of OpenAI's client knows events for it. Others make it throw. */
  readonly field?: "arguments" | "input";
}

export class ToolSet {
  private readonly entries = new Map<string, Entry>();

  constructor(private readonly lowering: Lowering) {}

  get shown(): FunctionTool[] {
    return Array.from(this.entries.values(), ({ shown }) => shown);
  }

  /** Gives the names that the model is shown. A tool takes the place of one with its name from an earlier list. */
  add(tools: readonly AnyTool[], listPath: PropertyKey[]): string[] {
    const names = new Set<string>();
    const add = (tool: AnyTool, path: PropertyKey[], namespace?: z.output<typeof named>): void => {
      if (!isForClient(tool, path)) {
        this.lowering.ignoreTool(tool.type);
        return;
      }
      const client = CLIENT_TOOLS.get(tool.type);
      const entry = client ? this.clientEntry(tool, client, path) : this.ownEntry(tool, path, namespace);
      const { name } = entry.shown.function;
      if (names.has(name)) throw invalid(`tools: two of them would be shown to the model as ${name}`);
      names.add(name);
      this.entries.set(name, entry);
    };
    for (const [at, tool] of tools.entries()) {
      const path = [...listPath, at];
      if (tool.type !== "namespace") {
        add(tool, path);
        continue;
      }
      const namespace = validate(namespaceSchema, tool, path);
      for (const [inner, each] of namespace.tools.entries()) add(each, [...path, "tools", inner], namespace);
    }
    return [...names];
  }

  /** In a choice, a namespace stands for all of its tools, and a tool that is not shown for none. */
  namesOf(chosen: readonly string[]): string[] {
    const wanted = new Set(chosen);
    return [...this.entries].flatMap(([flat, { namespace }]) =>
      wanted.has(flat) || (namespace && wanted.has(namespace)) ? [flat] : [],
    );
  }

  /** The output item for a reply's call number `at`. */
  item({ id, name: flat, arguments: text }: ToolCall, replyId: string, at: number): CallItem {
    const { type = "function", name = flat, namespace } = this.entries.get(flat) ?? {};
    const item = (kind: ItemKind, fields: Json): Json => ({
      type: kind,
      id: itemId(kind, replyId, at),
      call_id: id,
      status: "completed",
      ...fields,
    });
    const client = CLIENT_TOOLS.get(type);
    if (client) return { item: item(client.item, client.fields(text)) };
    return type === "custom"
      ? { item: item("custom_tool_call", { name, namespace, input: customInput(text) }), field: "input" }
      : { item: item("function_call", { name, namespace, arguments: text }), field: "arguments" };
  }

  private ownEntry(tool: AnyTool, path: PropertyKey[], namespace?: z.output<typeof named>): Entry {
    const { name, description } = validate(named, tool, path);
    const described = namespace?.description ? `${namespace.description}\n${description ?? ""}` : description;
    const shown = functionTool(flatName(name, namespace?.name), described, this.parametersOf(tool, path));
    return { type: tool.type, name, namespace: namespace?.name, shown };
  }

  private parametersOf(tool: AnyTool, path: PropertyKey[]): unknown {
    this.account(tool, tool.type === "function" ? functionSchema : customSchema);
    if (tool.type === "custom") return customParameters(validate(customSchema, tool, path).format, this.lowering);
    const { parameters, strict } = validate(functionSchema, tool, path);
    if (strict) this.lowering.ignore("tools[].strict");
    return parameters;
  }

  private clientEntry(tool: AnyTool, client: ClientTool, path: PropertyKey[]): Entry {
    this.account(tool, clientSchema);
    const { description, parameters, environment } = validate(clientSchema, tool, path);
    const skills = (environment?.skills ?? []).map((each) => `- ${each.name}, in ${each.path}: ${each.description}`);
    const lines = [description ?? client.description];
    if (skills.length > 0) lines.push("Before you use one of these skills, read the SKILL.md in its folder:");
    const shown = functionTool(tool.type, lines.concat(skills).join("\n"), parameters ?? client.parameters);
    return { type: tool.type, name: tool.type, shown };
  }

  private account(tool: AnyTool, { shape }: z.ZodObject): void {
    this.lowering.account(tool, ["type", "allowed_callers", ...Object.keys(shape)], "tools[].");
  }
}
