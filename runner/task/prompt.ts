// A task's prompt: text, text with images, or a list of messages, which is kept in the form that Chat Completions takes.
import { z } from "zod";
import { excessOf, isRecord } from "../../common/json.js";
import {
  type Content,
  contentSchema,
  contentText,
  type ImagePart,
  isImage,
  partsOf,
  textContentSchema,
} from "./content.js";
import { hasText } from "./fields.js";

/** Half of what one request can hold, which leaves the rest to the episode. */
export const MAX_MESSAGES = 10_000;
const ROLES = "must be system, developer, user, assistant or tool";

/** A table gives each object the keys of all rows' objects, with null where it had none. An SDK's dump has empty lists. */
const isUnset = (value: unknown): boolean => value == null || (Array.isArray(value) && value.length === 0);
const withoutUnset = (given: unknown): unknown =>
  isRecord(given) ? Object.fromEntries(Object.entries(given).filter(([, value]) => !isUnset(value))) : given;

const optionalText = z.string().optional();

const asJson = (args: object): string => JSON.stringify(args, (_, value: unknown) => value ?? undefined);
const argumentsSchema = z.preprocess(
  (given) => (isRecord(given) && !excessOf(given) ? asJson(given) : (given ?? "{}")),
  z.string("must be an object, or its JSON text"),
);

const callSchema = z.object({
  id: z.string().nullish(),
  type: z.literal("function").nullish(),
  function: z.object({ name: z.string().min(1), arguments: argumentsSchema }),
});

const messageSchema = z.discriminatedUnion(
  "role",
  [
    z.strictObject({ role: z.enum(["system", "developer"]), content: textContentSchema, name: optionalText }),
    z.strictObject({ role: z.literal("user"), content: contentSchema, name: optionalText }),
    z.strictObject({ role: z.literal("tool"), content: contentSchema, name: optionalText, tool_call_id: optionalText }),
    z.strictObject({
      role: z.literal("assistant"),
      content: textContentSchema.default(""),
      name: optionalText,
      reasoning_content: optionalText,
      reasoning: optionalText,
      thinking: optionalText,
      tool_calls: z.array(callSchema).optional(),
    }),
  ],
  { error: ({ input }) => (isRecord(input) ? ROLES : "must be an object with role and content") },
);

interface PromptCall {
  readonly id: string;
  readonly type: "function";
  readonly function: { readonly name: string; readonly arguments: string };
}

export interface PromptMessage {
  readonly role: z.output<typeof messageSchema>["role"];
  readonly content: Content;
  readonly name?: string | undefined;
  readonly reasoning_content?: string;
  readonly tool_calls?: readonly PromptCall[];
  readonly tool_call_id?: string;
}

/** Hugging Face's data sets give calls no ids. A result with none answers the first call that is still open. */
function inOneForm(messages: readonly z.output<typeof messageSchema>[]): PromptMessage[] {
  let open = new Set<string>();
  return messages.map((message, at) => {
    if (message.role === "tool") {
      const { tool_call_id: given, ...result } = message;
      const id = given || (open.values().next().value ?? `call_${at}`);
      open.delete(id);
      return { ...result, tool_call_id: id };
    }
    if (message.role !== "assistant") return message;
    const { reasoning_content, reasoning, thinking, tool_calls: given = [], ...reply } = message;
    const thought = reasoning_content || reasoning || thinking;
    const calls = given.map(
      (call, index): PromptCall => ({
        id: call.id || `call_${at}_${index}`,
        type: "function",
        function: call.function,
      }),
    );
    open = new Set(calls.map(({ id }) => id));
    return { ...reply, ...(thought && { reasoning_content: thought }), ...(calls.length > 0 && { tool_calls: calls }) };
  });
}

export const messagesSchema = z
  .array(z.preprocess(withoutUnset, messageSchema), "must be text, or a list of messages")
  .max(MAX_MESSAGES)
  .transform(inOneForm)
  .refine((all) => all.some(({ role, content }) => role === "user" && hasText(contentText(content))), {
    error: "needs a user message that is not empty",
    abort: true,
  })
  // In a data set it is most often the answer, which the policy must not see.
  .refine(
    (all) => all.at(-1)?.role !== "assistant",
    "ends with an assistant message, so there is nothing to reply to; leave it out",
  );

const oneMessageSchema = contentSchema.refine((content) => hasText(contentText(content)), "must not be empty");

const isContent = (prompt: unknown): prompt is Content =>
  typeof prompt === "string" || (Array.isArray(prompt) && isRecord(prompt[0]) && !!prompt[0].type && !prompt[0].role);

/** A union would report only that neither form fits, and not which message is at fault. */
export const promptSchema = z.unknown().transform((given, context): Content | PromptMessage[] => {
  const { data, error } = (isContent(given) ? oneMessageSchema : messagesSchema).safeParse(given);
  for (const { message, path } of error?.issues ?? []) context.addIssue({ code: "custom", message, path });
  return data ?? z.NEVER;
});

export interface Prompted {
  readonly prompt: z.output<typeof promptSchema>;
  readonly system: string | null;
}

/** It is a list of messages, and not what one says. */
export const isListed = (prompt: Prompted["prompt"]): prompt is PromptMessage[] => !isContent(prompt);

/** The whole opening of the conversation. */
export const messagesOf = ({ system, prompt }: Prompted): PromptMessage[] => [
  ...(system ? [{ role: "system", content: system } as const] : []),
  ...(isListed(prompt) ? prompt : [{ role: "user", content: prompt } as const]),
];

/** Their URLs, in order. */
export const imagesOf = (task: Prompted): string[] =>
  messagesOf(task).flatMap(({ content }) =>
    partsOf(content)
      .filter(isImage)
      .map(({ image_url }) => image_url.url),
  );

/** Changes, in order, what the messages say that can hold images. */
export function withContents<T extends Prompted>(task: T, change: (content: Content) => Content): T {
  const { prompt } = task;
  const changed = (message: PromptMessage): PromptMessage =>
    message.role === "user" || message.role === "tool" ? { ...message, content: change(message.content) } : message;
  return { ...task, prompt: isListed(prompt) ? prompt.map(changed) : change(prompt) };
}

const isInstruction = ({ role }: PromptMessage): boolean => role === "system" || role === "developer";

/** It is more than system messages and then one user message. */
export const hasHistory = ({ prompt }: Pick<Prompted, "prompt">): boolean =>
  isListed(prompt) && !prompt.slice(0, -1).every(isInstruction);

function asTranscript({
  role,
  name,
  content,
  reasoning_content: reasoning,
  tool_calls: calls = [],
}: PromptMessage): string {
  const lines = [
    reasoning && `[reasoning] ${reasoning}`,
    contentText(content),
    ...calls.map((call) => `[call] ${call.function.name} ${call.function.arguments}`),
  ];
  return [`[${name ? `${role} ${name}` : role}]`, ...lines.filter(Boolean)].join("\n");
}

/** For whatever takes one string. Nothing is left out: earlier turns make it a transcript. */
export function promptText(task: Prompted, mention?: (image: ImagePart) => string): string {
  const messages = messagesOf(task).map((message) => ({ ...message, content: contentText(message.content, mention) }));
  return (hasHistory(task) ? messages.map(asTranscript) : messages.map(({ content }) => content).filter(Boolean)).join(
    "\n\n",
  );
}

/** What the task's `prompt` says, without its `system`, to look for words in. */
export const wordingOf = ({ prompt }: Pick<Prompted, "prompt">): string => promptText({ prompt, system: null });
