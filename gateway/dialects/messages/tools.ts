// The tools on offer at the end of a conversation, which can load, add and withdraw them as it goes.
import { type FunctionTool, flatName, functionTool, invalid, type Lowering } from "../lowering.js";
import { BROWSER_TOOLS, BROWSER_TOOLSET, OFF_BY_DEFAULT } from "./browser-tools.js";
import { CLIENT_TOOLS } from "./client-tools.js";
import { type Tool, type ToolChange, toolSchema } from "./schema.js";

const TOOL_FIELDS = Object.keys(toolSchema.shape);

/** How a `tool_use` block names a tool. */
interface Origin {
  readonly name: string;
  readonly toolset_name?: string;
}

interface Entry {
  readonly shown: FunctionTool;
  readonly origin: Origin;
  state: "offered" | "deferred" | "withdrawn";
}

export class ToolSet {
  private readonly entries = new Map<string, Entry>();
  /** The request counts on the vendor's search to load deferred tools. Nothing runs that, so they are all offered. */
  private hasHostedSearch = false;

  constructor(
    tools: readonly Tool[],
    private readonly lowering: Lowering,
  ) {
    for (const [at, tool] of tools.entries()) this.define(tool, `tools[${at}]`);
  }

  get offered(): FunctionTool[] {
    return [...this.entries.values()]
      .filter(({ state }) => state === "offered" || (state === "deferred" && this.hasHostedSearch))
      .map(({ shown }) => shown);
  }

  /** The client's name for what the model called. */
  originOf(name: string): Origin {
    return this.entries.get(name)?.origin ?? { name };
  }

  load(name: string): void {
    const entry = this.entries.get(name);
    if (entry?.state === "deferred") entry.state = "offered";
  }

  change({ type, tool }: ToolChange): void {
    if (tool.type === "tool_definition") {
      this.define({ ...tool.definition, defer_loading: false }, `${type}.tool.definition`);
    } else if (tool.type === "tool_reference") {
      const entry = this.entries.get(tool.name);
      if (entry) entry.state = type === "tool_addition" ? "offered" : "withdrawn";
      else this.lowering.ignoreTool(tool.name);
    } else {
      this.lowering.ignoreTool(tool.type);
    }
  }

  private define(tool: Tool, path: string): void {
    const type = tool.type || "custom";
    const vendors = CLIENT_TOOLS.get(type)?.(tool);
    if (type === BROWSER_TOOLSET) {
      this.defineBrowser(tool);
    } else if (vendors || type === "custom") {
      if (!tool.name) throw invalid(`${path}.name: a tool needs a name`);
      const { description, parameters } = vendors ?? { description: tool.description, parameters: tool.input_schema };
      const examples = (tool.input_examples ?? []).map((input) => `\nExample: ${JSON.stringify(input)}`).join("");
      const described = examples ? `${description ?? ""}${examples}`.trimStart() : description;
      this.lowering.account(tool, TOOL_FIELDS, "tools[].");
      if (tool.strict) this.lowering.ignore("tools[].strict");
      this.add({ name: tool.name }, described, parameters, tool.defer_loading);
    } else {
      this.hasHostedSearch ||= type.startsWith("tool_search_tool");
      this.lowering.ignoreTool(type);
    }
  }

  private defineBrowser({ configs }: Tool): void {
    this.lowering.ignoreTool(`${BROWSER_TOOLSET}: the members that need screenshots`);
    for (const [name, { description, parameters }] of Object.entries(BROWSER_TOOLS)) {
      const { enabled, defer_loading: isDeferred } = configs?.[name] ?? {};
      // No reference can name a member, so nothing could load one.
      if (isDeferred) this.lowering.ignore("tools[].configs.defer_loading");
      if (enabled ?? !OFF_BY_DEFAULT.includes(name))
        this.add({ name, toolset_name: "browser" }, description, parameters, false);
    }
  }

  private add(origin: Origin, description: Tool["description"], parameters: unknown, isDeferred: unknown): void {
    const name = flatName(origin.name, origin.toolset_name);
    const shown = functionTool(name, description, parameters);
    this.entries.set(name, { shown, origin, state: isDeferred ? "deferred" : "offered" });
  }
}
