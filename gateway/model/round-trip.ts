import { isDeepStrictEqual } from "node:util";
import { tryParseJson } from "../../common/json.js";
import { type ReplyFormat, ReplyReader } from "./families/reply-reader.js";
import { callingReply, MARK, PROBE_TOOLS, resultFor, said } from "./probes.js";
import { after, firstOf } from "./seam.js";
import type { ChatTemplate } from "./template.js";

/** Finds the call in the rendering. The dot keeps it from turning up in the marks, which are random hex. */
const VALUE_START = "007.5";
const ARGUMENTS = { text: `${VALUE_START} "é"\n  x`, count: 12 };

export type RoundTrip =
  { readonly result: "read" | "not_shown" | "rejected" } | { readonly result: "misread"; readonly written: string };

/** Has the template write a call, and the family read it back. */
export async function roundTrip(model: ReplyFormat & { readonly template: ChatTemplate }): Promise<RoundTrip> {
  const { template, tokenizer, stopIds } = model;
  const reply = callingReply(ARGUMENTS);
  const [prompt, whole] = [[], [reply, resultFor(reply)]].map((rest) =>
    after(template.trial([said("user"), ...rest], PROBE_TOOLS), MARK.user),
  );
  if (typeof prompt !== "string" || typeof whole !== "string") return { result: "rejected" };
  if (!whole.includes(VALUE_START)) return { result: "not_shown" };

  // The reply starts where the generation prompt ends, or where the history parts from it.
  const parting = [...prompt].findIndex((_, at) => prompt[at] !== whole[at]);
  const start = parting < 0 ? prompt.length : Math.max(whole.lastIndexOf("<", parting), 0);
  const [turn = ""] = whole.slice(start).split(MARK.result);
  const callAt = turn.indexOf(VALUE_START);
  const turnEnd = firstOf(
    turn.slice(callAt),
    stopIds.map((id) => tokenizer.decode([id])),
  );
  const written = turnEnd === undefined ? turn : turn.slice(0, callAt + turnEnd);

  const options = {
    startsInReasoning: model.family.opensReasoning(whole.slice(0, start)),
    tools: PROBE_TOOLS,
    stop: [],
  };
  const reader = new ReplyReader(model, options, () => undefined);
  for (const id of await tokenizer.encode(written)) reader.push(id);
  const calls = reader.end("", "stop").reply.toolCalls.map(({ name, arguments: text }) => [name, tryParseJson(text)]);
  return isDeepStrictEqual(calls, [[MARK.tool, ARGUMENTS]])
    ? { result: "read" }
    : { result: "misread", written: written.replaceAll(MARK.tool, "tool") };
}
