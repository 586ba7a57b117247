import * as z from "zod/mini";
import { ModelClient, Refusal, type Reply } from "./client.js";
import { contentSchema, withoutImages } from "./content.js";
import { imageLimitsSchema } from "./editor.js";
import { fenced } from "./fenced.js";
import { givenMessageSchema, type Message, type Mode } from "./mode.js";
import { native } from "./native.js";
import { hostToolSchema, hostTools, sandboxTools } from "./tools.js";

const DEFAULT_TOOLS = ["bash", "editor", "finish"];
const DEFAULT_STEP_LIMIT = 100;

const inputSchema = z.object({
  task: contentSchema,
  messages: z.nullish(z.array(givenMessageSchema)),
  gateway_url: z.string(),
  agent: z.nullish(z.object({ step_limit: z.nullish(z.int()) })),
  system: z.nullish(z.string()),
  tools: z.nullish(z.array(z.string())),
  images: z.optional(imageLimitsSchema),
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

const withNote = (message: Message, note: string): Message =>
  Array.isArray(message.content) ? { ...message, content: withoutImages(message.content, note) } : message;

/** Adds the results to the messages. An image that is refused is a failed action, which the model reads of. */
async function replyTo(
  results: readonly Message[],
  messages: Message[],
  client: ModelClient,
  mode: Mode,
): Promise<Reply> {
  try {
    const reply = await client.chat([...messages, ...results], mode.tools);
    messages.push(...results);
    return reply;
  } catch (error) {
    const { code = "", message } = (error instanceof Refusal && error.reason) || {};
    const hasImage = results.some(({ content }) => Array.isArray(content));
    if (!hasImage || !["invalid_request", "request_too_large"].includes(code)) throw error;
    const noted = results.map((each) => withNote(each, `Error: the image cannot be shown: ${message}`));
    return replyTo(noted, messages, client, mode);
  }
}

/** The transcript goes to standard error, and becomes the episode's log. */
export async function runBuiltin(stdin: string): Promise<AgentResult> {
  const input = readInput(stdin);
  const client = new ModelClient(input.gateway_url);
  const tools = [
    ...sandboxTools(input.tools ?? DEFAULT_TOOLS, input.images),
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
    let results: readonly Message[] = [];
    while (calls < (input.agent?.step_limit || DEFAULT_STEP_LIMIT)) {
      const reply = await replyTo(results, messages, client, mode);
      calls++;
      console.error(JSON.stringify(reply));
      const step = await mode.act(reply);
      if ("submission" in step) return end("Submitted", step.submission);
      ({ results } = step);
      for (const result of results) console.error(JSON.stringify(withNote(result, "[image]")));
      messages.push(reply);
    }
    return end("LimitsExceeded", "");
  } catch (error) {
    console.error(String(error));
    return end("ModelError", "");
  }
}
