// For models whose chat template has no tools: a call is a fenced block that is labelled with the tool's name.
import * as z from "zod/mini";
import { orNothing } from "../system/or-nothing.js";
import { type Content, lines } from "./content.js";
import { type Message, type Mode, orError, type Task } from "./mode.js";
import type { Tool } from "./tools.js";

const FENCE = "```";
const OTHER_LABELS = new Map([
  ["sh", "bash"],
  ["shell", "bash"],
  ["py", "python"],
  ["python3", "python"],
]);

/** The first block that names a tool. One that is never closed is not a call, since it may have been cut short. */
export function fencedCall(reply: string, names: readonly string[]): { name: string; body: string } | undefined {
  for (const [, , label = "", body = ""] of reply.matchAll(/^(`{3,})[ \t]*([\w.-]*)[ \t]*\n(.*?)^\1[ \t]*$/gms)) {
    const name = [label, OTHER_LABELS.get(label)].find((each) => each && names.includes(each));
    if (name) return { name, body };
  }
  return undefined;
}

const oneRequiredSchema = z.object({ required: z.tuple([z.string()]), properties: z.record(z.string(), z.unknown()) });

/** The name of a tool's one required argument, if that is text. A block can then hold it bare. */
function textArgument({ parameters }: Tool): string | undefined {
  const schema = oneRequiredSchema.safeParse(parameters).data;
  const isText =
    schema && z.object({ type: z.literal("string") }).safeParse(schema.properties[schema.required[0]]).data;
  return isText && schema.required[0];
}

function argumentsOf(tool: Tool, body: string): unknown {
  const key = textArgument(tool);
  if (!key) return JSON.parse(body.trim() || "{}");
  const args = orNothing(() => JSON.parse(body));
  return args instanceof Object && key in args ? args : { [key]: body.replace(/\n$/, "") };
}

function usage(tool: Tool): string {
  const body = textArgument(tool) ?? `arguments, as JSON that fits ${JSON.stringify(tool.parameters)}`;
  return `${tool.name}: ${tool.description} Reply with a ${FENCE}${tool.name} block that holds the ${body}`;
}

/** Small models follow an example far better than an instruction. */
const EXAMPLES = [
  {
    tool: "bash",
    argument: "command",
    task: "Save the current date in the file today.txt.",
    body: "date > today.txt",
    output: "[exit status 0]",
    answer: "Done.",
  },
  {
    tool: "python",
    argument: "code",
    task: "What is 48 × 12 + 7?",
    body: "print(48 * 12 + 7)",
    output: "583\n[exit status 0]",
    answer: "The answer is 583.",
  },
  {
    tool: "search",
    argument: "query",
    task: "How many locks does the Wend canal have?",
    body: "Wend canal locks",
    output: "1. Wend canal\ncorpus:wend\nThe Wend canal is 58 km long, and has 14 locks.",
    answer: "The answer is 14.",
  },
];

function wording(tools: readonly Tool[], system: string | null): { prompt: string; ending: string } {
  if (system === null && tools.length === 1 && tools[0]?.name === "bash") {
    const ending = 'reply "Done."';
    const prompt = `You operate a Linux shell. To run a command, reply with it in a ${FENCE}bash block. When the task is complete, ${ending}`;
    return { prompt, ending };
  }
  const ending = "reply with your answer and no block.";
  const guide = ["You have these tools.", ...tools.map(usage), `When the task is complete, ${ending}`].join("\n");
  return { prompt: [system, tools.length > 0 && guide].filter(Boolean).join("\n\n"), ending };
}

/** Its fence is longer than any inside it. */
function block(name: string, body: string): string {
  const fence = (body.match(/`{3,}/g) ?? []).reduce(
    (longest, run) => (run.length < longest.length ? longest : `${run}\``),
    FENCE,
  );
  return `${fence}${name}\n${body}\n${fence}`;
}

/** The task's system prompt, and what follows it. Such a template would drop earlier calls, so they become blocks. */
function partsOf(task: Task): { system: string | null; turns: Message[] } {
  if (!("messages" in task)) return { system: task.system, turns: [{ role: "user", content: task.text }] };
  const start = task.messages.findIndex(({ role }) => role !== "system" && role !== "developer");
  const instructions = task.messages.slice(0, start).map(({ content }) => content);
  const turns = task.messages.slice(start).map(({ tool_calls: calls, ...message }) => {
    if (message.role === "tool") return { role: "user", content: lines("Output:", message.content ?? "") };
    const blocks = (calls ?? []).map((call) => block(call.function.name, call.function.arguments));
    return { ...message, content: lines(...(message.content ? [message.content] : []), ...blocks) };
  });
  // As the gateway joins them.
  return { system: start > 0 ? instructions.join("\n") : null, turns };
}

export function fenced(offered: readonly Tool[], task: Task): Mode {
  const { system, turns } = partsOf(task);
  // A reply with no block takes the place of `finish`, and the shell that of an editor which shows only text.
  const hasShell = offered.some(({ name }) => name === "bash");
  const tools = offered.filter(({ name, run, showsImages }) => run && !(hasShell && name === "editor" && !showsImages));
  const names = tools.map(({ name }) => name);
  const { prompt, ending } = wording(tools, system);
  const report = (output: Content): Message => ({
    role: "user",
    content: lines("Output:", output, `If the task is complete, ${ending}`),
  });
  const fitting = EXAMPLES.filter(({ tool, argument }) =>
    tools.some((each) => each.name === tool && textArgument(each) === argument),
  );
  const examples = fitting.flatMap((example) => [
    { role: "user", content: example.task },
    { role: "assistant", content: block(example.tool, example.body) },
    report(example.output),
    { role: "assistant", content: example.answer },
  ]);
  return {
    opening: prompt ? [{ role: "system", content: prompt }, ...examples, ...turns] : turns,
    async act({ content }) {
      const call = fencedCall(content ?? "", names);
      const tool = tools.find(({ name }) => name === call?.name);
      if (!call || !tool?.run) return { submission: content ?? "" };
      const { run } = tool;
      return { results: [report(await orError(() => run(argumentsOf(tool, call.body))))] };
    },
  };
}
