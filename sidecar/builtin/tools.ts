import * as z from "zod/mini";
import { callHostTool } from "./client.js";
import type { Content } from "./content.js";
import { edit, editSchema, type ImageLimits } from "./editor.js";
import { findPython, runBash, runPython } from "./programs.js";

const COMMAND_TIMEOUT_S = 120;

export const hostToolSchema = z.object({
  name: z.string(),
  description: z.string(),
  parameters: z.record(z.string(), z.unknown()),
});
type ToolSpec = z.output<typeof hostToolSchema>;

export interface Tool extends ToolSpec {
  /** Null for `finish`, which ends the agent. */
  readonly run: ((args: unknown) => Content | Promise<Content>) | null;
  /** It does what a shell cannot. */
  readonly showsImages?: boolean;
}

function parsed<T>(schema: z.ZodMiniType<T>, args: unknown): T {
  const result = schema.safeParse(args);
  if (result.success) return result.data;
  throw new Error(`missing or invalid argument: ${result.error.issues.map(({ path }) => path.join(".")).join(", ")}`);
}

const string = { type: "string" };
const takes = (properties: object, required: string[]): Tool["parameters"] => ({
  type: "object",
  properties,
  required,
});

const SANDBOX_TOOLS: Readonly<
  Record<string, (offered: readonly string[], images?: ImageLimits) => Omit<Tool, "name">>
> = {
  bash: () => ({
    description: "Run a command in a fresh shell, in the work folder.",
    parameters: takes({ command: string }, ["command"]),
    run: (args) => runBash(parsed(z.object({ command: z.string() }), args).command, COMMAND_TIMEOUT_S),
  }),
  editor: (_, images) => ({
    description: `View a file${images ? " or an image" : ""}, write text to it, or replace the one occurrence of old_text in it with text.`,
    parameters: takes(
      { action: { ...string, enum: ["view", "write", "replace"] }, path: string, text: string, old_text: string },
      ["action", "path"],
    ),
    run: (args) => edit(parsed(editSchema, args), images),
    showsImages: images !== undefined,
  }),
  python: () => {
    const python = findPython();
    return {
      description: "Run Python code in a fresh interpreter. Gives what it prints, and the value of its last line.",
      parameters: takes({ code: string }, ["code"]),
      run: (args) => runPython(python, parsed(z.object({ code: z.string() }), args).code, COMMAND_TIMEOUT_S),
    };
  },
  // With no shell, the answer is all that the agent can leave behind.
  finish: (offered) => ({
    description: offered.includes("bash") ? "End the task." : "End the task with your final answer.",
    parameters: takes({ answer: string }, offered.includes("bash") ? [] : ["answer"]),
    run: null,
  }),
};

export function sandboxTools(names: readonly string[], images?: ImageLimits): Tool[] {
  return names.map((name) => {
    const make = Object.hasOwn(SANDBOX_TOOLS, name) && SANDBOX_TOOLS[name];
    if (!make) throw new Error(`there is no tool ${name}`);
    return { name, ...make(names, images) };
  });
}

export const hostTools = (specs: readonly ToolSpec[], mcpUrl: string): Tool[] =>
  specs.map((spec) => ({ ...spec, run: (args) => callHostTool(mcpUrl, spec.name, args) }));
