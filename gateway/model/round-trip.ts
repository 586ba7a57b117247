import { isDeepStrictEqual } from "node:util";
import { tryParseJson } from "../../common/json.js";
import type { AssistantMessage, Reply } from "../turn/types.js";
import { type ReplyFormat, ReplyReader } from "./families/reply-reader.js";
import { callingReply, MARK, PROBE_TOOLS, resultFor, said } from "./probes.js";
import { after, firstOf } from "./seam.js";
import type { ChatTemplate } from "./template.js";

export type Parts = ReplyFormat & { readonly template: ChatTemplate };

/** Finds the call in the rendering. The dot keeps it from turning up in the marks, which are random hex. */
const VALUE_START = "007.5";
const ARGUMENTS = { text: `${VALUE_START} "é"\n  x`, count: 12 };

export interface WrittenReply {
  readonly promptEnd: string;
  /** What the model would sample, without its stop token. */
  readonly text: string;
  readonly stopToken: string;
}

/** Where the generation prompt ends, or where the history parts from it, but never inside a marker. */
export function replyStart(prompt: string, history: string): number {
  const parting = prompt.split("").findIndex((char, at) => char !== history[at]);
  return parting < 0 ? prompt.length : history.slice(0, parting).replace(/<[^<>\s]*$|\[\/?[A-Z_]*$/, "").length;
}

/** A reply as the template writes it. It ends at the first stop token after `mark`, which is a text that it must show. */
export function writtenReply(
  { family, template, tokenizer, stopIds }: Parts,
  reply: AssistantMessage,
  mark: string,
): WrittenReply | "rejected" | "not_shown" {
  const [prompt, whole] = [[], reply.toolCalls.length > 0 ? [reply, resultFor(reply)] : [reply]].map((rest) =>
    after(template.trial([said("user"), ...rest], PROBE_TOOLS), MARK.user),
  );
  if (typeof prompt !== "string" || typeof whole !== "string") return "rejected";
  if (!whole.includes(mark)) return "not_shown";

  const start = replyStart(prompt, whole);
  const [turn = ""] = whole.slice(start).split(MARK.result);
  const markAt = turn.indexOf(mark);
  const stopTokens = stopIds.map((id) => tokenizer.decode([id]));
  const end = markAt + (firstOf(turn.slice(markAt), stopTokens) ?? turn.length);
  const stopToken = stopTokens.find((token) => turn.startsWith(token, end)) ?? "";
  // A history can close reasoning that only the generation prompt opens.
  const closesPrompt = family.opensReasoning(prompt) && turn.trimStart().startsWith(family.reasoningClose.trim());
  return { promptEnd: closesPrompt ? prompt : whole.slice(0, start), text: turn.slice(0, end), stopToken };
}

export async function readBack(parts: Parts, { promptEnd, text, stopToken }: WrittenReply): Promise<Reply> {
  const options = { startsInReasoning: parts.family.opensReasoning(promptEnd), tools: PROBE_TOOLS, stop: [] };
  const reader = new ReplyReader(parts, options, () => undefined);
  for (const id of await parts.tokenizer.encode(text + stopToken)) reader.push(id);
  return reader.end("", "stop").reply;
}

export type RoundTrip =
  /** `leftover` is text that was read besides the call. */
  | { readonly result: "read"; readonly leftover?: string }
  | { readonly result: "not_shown" | "rejected" }
  | { readonly result: "misread"; readonly written: string };

/** Has the template write a call, and the family read it back. */
export async function roundTrip(parts: Parts): Promise<RoundTrip> {
  const written = writtenReply(parts, callingReply(ARGUMENTS), VALUE_START);
  if (typeof written === "string") return { result: written };
  const { toolCalls, content } = await readBack(parts, written);
  const calls = toolCalls.map(({ name, arguments: text }) => [name, tryParseJson(text)]);
  return isDeepStrictEqual(calls, [[MARK.tool, ARGUMENTS]])
    ? { result: "read", ...(content.trim() && { leftover: content }) }
    : { result: "misread", written: written.text.replaceAll(MARK.tool, "tool") };
}
