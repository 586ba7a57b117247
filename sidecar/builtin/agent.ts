import * as z from "zod/mini";
import { ModelClient } from "./client.js";
import { fenced } from "./fenced.js";
import { givenMessageSchema, type Message } from "./mode.js";
import { native } from "./native.js";
import { hostToolSchema, hostTools, sandboxTools } from "./tools.js";

const DEFAULT_TOOLS = ["bash", "editor", "finish"];
const DEFAULT_STEP_LIMIT = 100;

const inputSchema = z.object({
  task: z.string(),
  messages: z.nullish(z.array(givenMessageSchema)),
  gateway_url: z.string(),
  agent: z.nullish(z.object({ step_limit: z.nullish(z.int()) })),
  system: z.nullish(z.string()),
  tools: z.nullish(z.array(z.string())),
  host: z.nullish(z.object({ mcp_url: z.string(), tools: z.array(hostToolSchema) })),
});

export interface AgentResult {
  readonly exit_status: "Submitted" | "LimitsExceeded" | "ModelError";
  readonly submission: string;
  readonly model_stats: { readonly api_calls: number };
}

/** JSON begins with a brace, which base64 never does. */
function readInput(stdin: string): z.output<typeof inputSchema> {
  const json = stdin.trimStart().startsWith("{") ? stdin : Buffer.from(stdin, "base64").toString();
  try {
    return inputSchema.parse(JSON.parse(json));
  } catch {
    throw new Error("standard input must be JSON, or base64 of JSON, with the strings task and gateway_url");
  }
}

/** The transcript goes to standard error, and becomes the episode's log. */
export async function runBuiltin(stdin: string): Promise<AgentResult> {
  const input = readInput(stdin);
  const client = new ModelClient(input.gateway_url);
  const tools = [
    ...sandboxTools(input.tools ?? DEFAULT_TOOLS),
    ...(input.host ? hostTools(input.host.tools, input.host.mcp_url) : []),
  ];
  let calls = 0;
  const end = (status: AgentResult["exit_status"], submission: string): AgentResult => ({
    exit_status: status,
    submission,
    model_stats: { api_calls: calls },
  });

  try {
    const task = input.messages ? { messages: input.messages } : { text: input.task, system: input.system ?? null };
    const mode = ((await client.supportsTools()) ? native : fenced)(tools, task);
    const messages: Message[] = [...mode.opening];
    while (calls < (input.agent?.step_limit || DEFAULT_STEP_LIMIT)) {
      const reply = await client.chat(messages, mode.tools);
      calls++;
      console.error(JSON.stringify(reply));
      const step = await mode.act(reply);
      if ("submission" in step) return end("Submitted", step.submission);
      for (const result of step.results) console.error(JSON.stringify(result));
      messages.push(reply, ...step.results);
    }
    return end("LimitsExceeded", "");
  } catch (error) {
    console.error(String(error));
    return end("ModelError", "");
  }
}
