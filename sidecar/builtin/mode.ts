import * as z from "zod/mini";
import { type Reply, replySchema } from "./client.js";
import { type Content, contentSchema } from "./content.js";

export interface Message {
  readonly content?: Content | null | undefined;
  readonly [field: string]: unknown;
}

export const givenMessageSchema = z.extend(replySchema, { role: z.string(), content: z.nullish(contentSchema) });

/** A list is the whole opening of the conversation, with any system message. */
export type Task =
  | { readonly text: Content; readonly system: string | null }
  | { readonly messages: readonly z.output<typeof givenMessageSchema>[] };

/** Either the messages that answer a reply, or the agent's last word. */
export type Step = { readonly results: readonly Message[] } | { readonly submission: string };

/** One way for a model to act. */
export interface Mode {
  /** What the first call holds. */
  readonly opening: readonly Message[];
  readonly tools?: readonly unknown[];
  act(reply: Reply): Promise<Step>;
}

/** A failed action is something for the model to read, and never ends the agent. */
export async function orError(action: () => Content | Promise<Content>): Promise<Content> {
  try {
    return await action();
  } catch (error) {
    return `Error: ${error instanceof Error ? error.message : error}`;
  }
}
