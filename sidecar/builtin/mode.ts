import * as z from "zod/mini";
import { type Reply, replySchema } from "./client.js";

export type Message = Readonly<Record<string, unknown>>;

export const givenMessageSchema = z.extend(replySchema, { role: z.string() });

/** A list is the whole opening of the conversation, with any system message. */
export type Task =
  | { readonly text: string; readonly system: string | null }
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
export async function orError(action: () => string | Promise<string>): Promise<string> {
  try {
    return await action();
  } catch (error) {
    return `Error: ${error instanceof Error ? error.message : error}`;
  }
}
