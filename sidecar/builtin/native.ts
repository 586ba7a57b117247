// For models with tool calls of their own.
import * as z from "zod/mini";
import { runBash } from "./bash.js";
import { edit, editSchema } from "./editor.js";
import { type Message, type Mode, orError } from "./mode.js";

function tool(name: string, description: string, properties: object, required: string[]): unknown {
  return { type: "function", function: { name, description, parameters: { type: "object", properties, required } } };
}

const string = { type: "string" };
const TOOLS = [
  tool("bash", "Run a command in a fresh shell, in the work folder.", { command: string }, ["command"]),
  tool(
    "editor",
    "View a file, write text to it, or replace the one occurrence of old_text in it with text.",
    { action: { ...string, enum: ["view", "write", "replace"] }, path: string, text: string, old_text: string },
    ["action", "path"],
  ),
  tool("finish", "End the task.", { answer: string }, []),
];

function parseArguments<T>(schema: z.ZodMiniType<T>, text: string): T {
  const parsed = schema.safeParse(JSON.parse(text));
  if (parsed.success) return parsed.data;
  throw new Error(`missing or invalid argument: ${parsed.error.issues.map(({ path }) => path.join(".")).join(", ")}`);
}

export const native: Mode = {
  preamble: [
    { role: "system", content: "You work in a Linux sandbox. Use the tools to do the task, then call finish." },
  ],
  tools: TOOLS,
  async act({ content, tool_calls: calls }, commandTimeoutS) {
    if (!calls?.length) return { submission: content ?? "" };
    const results: Message[] = [];
    for (const { id, function: call } of calls) {
      let submission: string | undefined;
      const output = await orError(() => {
        if (call.name === "bash")
          return runBash(parseArguments(z.object({ command: z.string() }), call.arguments).command, commandTimeoutS);
        if (call.name === "editor") return edit(parseArguments(editSchema, call.arguments));
        if (call.name !== "finish") throw new Error(`there is no tool ${call.name}; use bash, editor or finish`);
        submission = String(JSON.parse(call.arguments).answer ?? content ?? "");
        return submission;
      });
      if (submission !== undefined) return { submission };
      results.push({ role: "tool", tool_call_id: id, content: output });
    }
    return { results };
  },
};
