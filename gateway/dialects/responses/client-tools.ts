// Tools that OpenAI defines and the client runs. Its own models know them by heart, so ours is given a description.
import { z } from "zod";
import { tryParseObject } from "../../../common/json.js";
import type { Json } from "../wire.js";
import type { ItemKind } from "./item-ids.js";

export interface ClientTool {
  /** The type of the items that hold its calls. */
  readonly item: ItemKind;
  readonly description: string;
  readonly parameters: Json;
  /** The fields of the item that holds a call with these arguments. */
  fields(text: string): Json;
}

const commandLines = z.preprocess((value) => (typeof value === "string" ? [value] : value), z.array(z.string()).min(1));
const limit = z.int().positive().nullable().catch(null);

const shellAction = z.object({ commands: commandLines, timeout_ms: limit, max_output_length: limit });
const execAction = z.object({
  command: z.array(z.string()).min(1),
  working_directory: z.string().nullish(),
  env: z.record(z.string(), z.string()).nullish(),
  timeout_ms: limit,
});
const path = z.string().min(1);
// Clients throw on an empty diff. An empty file is one empty line.
const operation = z.discriminatedUnion("type", [
  z.object({ type: z.literal("create_file"), path, diff: z.string().transform((diff) => diff || "+") }),
  z.object({ type: z.literal("update_file"), path, diff: z.string().min(1) }),
  z.object({ type: z.literal("delete_file"), path }),
]);

/**
 * These items have no room for arguments of another shape, and clients throw on a malformed one. So such a call becomes
 * one that changes nothing and fails with the reason, as a function's would. It holds nothing that the model wrote.
 */
const misfit = (need: string): string => `Invalid arguments: ${need}`;
const failingCommand = (need: string): string => `echo '${misfit(need)}' >&2; false`;

const text = (description: string): Json => ({ type: "string", description });
const texts = (description: string): Json => ({ type: "array", items: { type: "string" }, description });
const TIMEOUT = { type: "integer", description: "The time limit, in milliseconds." };

const shell: ClientTool = {
  item: "shell_call",
  description: "Runs shell commands, one after another, and gives the output and exit code of each.",
  parameters: {
    type: "object",
    properties: {
      commands: texts("Whole command lines."),
      timeout_ms: TIMEOUT,
      max_output_length: { type: "integer", description: "The most characters of output to keep." },
    },
    required: ["commands"],
  },
  fields(written) {
    const failing = { commands: [failingCommand("commands must be a list of strings")] };
    return {
      action: shellAction.safeParse(tryParseObject(written)).data ?? shellAction.parse(failing),
      environment: null,
    };
  },
};

const localShell: ClientTool = {
  item: "local_shell_call",
  description: 'Runs one program, and gives its output. For a pipe or the like, run ["bash", "-c", "..."].',
  parameters: {
    type: "object",
    properties: {
      command: texts("The program, and then each of its arguments."),
      working_directory: text("Where to run it."),
      env: { type: "object", additionalProperties: { type: "string" }, description: "Environment variables to set." },
      timeout_ms: TIMEOUT,
    },
    required: ["command"],
  },
  fields(written) {
    const failing = {
      command: ["sh", "-c", failingCommand("command must be a list of strings, and env hold strings")],
    };
    const action = execAction.safeParse(tryParseObject(written)).data ?? failing;
    // Some clients refuse a null here.
    return { action: { type: "exec", env: {}, ...withoutNulls(action) } };
  },
};

const applyPatch: ClientTool = {
  item: "apply_patch_call",
  description: "Creates, changes or deletes one file.",
  parameters: {
    type: "object",
    properties: {
      type: { type: "string", enum: ["create_file", "update_file", "delete_file"], description: "What to do." },
      path: text("The file's path."),
      diff: text(
        'For create_file, every line of the file, each after a "+". For update_file, one or more hunks. A hunk opens ' +
          'with the line "@@", which has no line numbers. Each of its lines then starts with " " to keep it, "-" to ' +
          'remove it or "+" to add it. Keep a few lines around each change, so that its place can be found. Write no ' +
          "file headers. Leave this out for delete_file.",
      ),
    },
    required: ["type", "path"],
  },
  fields(written) {
    const failing = {
      type: "update_file",
      path: misfit("give a valid type, a path and, unless deleting, a diff"),
      diff: "@@",
    };
    return { operation: operation.safeParse(tryParseObject(written)).data ?? failing };
  },
};

/** The client usually brings its own description and parameters. */
const toolSearch: ClientTool = {
  item: "tool_search_call",
  description: "Finds more tools, which can then be called.",
  parameters: { type: "object", properties: { query: text("What the tools should do.") }, required: ["query"] },
  fields: (written) => ({ execution: "client", arguments: tryParseObject(written) ?? {} }),
};

/** By the tool's type, which is also the name that the model is shown. */
export const CLIENT_TOOLS: ReadonlyMap<string, ClientTool> = new Map([
  ["apply_patch", applyPatch],
  ["local_shell", localShell],
  ["shell", shell],
  ["tool_search", toolSearch],
]);

const withoutNulls = (fields: object): Json =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value != null));

const fields = z.record(z.string(), z.unknown());
const called = { id: z.string().nullish(), call_id: z.string() };

export const clientCallSchemas = [
  z.object({ type: z.literal("shell_call"), ...called, action: fields }),
  z.object({ type: z.literal("local_shell_call"), ...called, action: fields }),
  z.object({ type: z.literal("apply_patch_call"), ...called, operation: fields }),
] as const;

/** What the model would have written for the item. */
export function clientArguments(item: z.output<(typeof clientCallSchemas)[number]>): string {
  return JSON.stringify(withoutNulls("action" in item ? { ...item.action, type: null } : item.operation));
}

export const commandResultSchema = z.object({
  stdout: z.string(),
  stderr: z.string(),
  outcome: z.discriminatedUnion("type", [
    z.object({ type: z.literal("exit"), exit_code: z.number() }),
    z.object({ type: z.literal("timeout") }),
  ]),
});

export function commandResult({ stdout, stderr, outcome }: z.output<typeof commandResultSchema>): string {
  const ending = outcome.type === "exit" ? `[exit code ${outcome.exit_code}]` : "[timed out]";
  const streams = [stdout, stderr && `[stderr]\n${stderr}`].filter(Boolean);
  return streams.map((each) => (each.endsWith("\n") ? each : `${each}\n`)).join("") + ending;
}
