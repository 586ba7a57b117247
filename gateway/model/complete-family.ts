// Adds to a family what its file does not say, and the model's chat template shows.
import { compileFamily, type Family } from "./families/family.js";
import { markersIn, Pattern } from "./families/pattern.js";
import { SUGGESTS_REASONING } from "./families/reading.js";
import type { Spec, TextField } from "./families/spec.js";
import { callingReply, MARK, said, TEXT_REPLY } from "./probes.js";
import { type Parts, readBack, roundTrip, type WrittenReply, writtenReply } from "./round-trip.js";

const changed = ({ name, spec, identity }: Family, change: Partial<Spec>): Family =>
  compileFamily(name, { ...spec, ...change }, identity);

const isWritten = (reply: WrittenReply | string): reply is WrittenReply => typeof reply !== "string";

function withReasoning(family: Family, open: string, close: string[]): Family {
  const { fields } = family.spec;
  const field: TextField = { open: [open], close, at_start: true, content: "text", content_args: {} };
  const reasoning_content = [field, ...(fields.reasoning_content ?? [])];
  return changed(family, { fields: { ...fields, reasoning_content }, reasoning_close: close[0] });
}

/** The markers around the reasoning of a reply that the template writes. Undefined if it writes none. */
async function withWrittenReasoning(parts: Parts): Promise<Family | undefined> {
  const reasoning = MARK.reasoning;
  const written = [
    writtenReply(parts, { ...TEXT_REPLY, reasoning }, MARK.assistant),
    writtenReply(parts, { ...callingReply({}), reasoning }, MARK.tool),
  ].find((reply): reply is WrittenReply => isWritten(reply) && reply.text.includes(reasoning));
  if (!written) return undefined;
  const isReadBy = async (family: Family): Promise<boolean> =>
    (await readBack({ ...parts, family }, written)).reasoning.includes(reasoning);
  if (await isReadBy(parts.family)) return parts.family;

  const [before = "", rest = ""] = (written.promptEnd + written.text).split(reasoning);
  const [opener, closer] = [markersIn(before).at(-1), markersIn(rest)[0]];
  if (!opener || !closer || !rest.trimStart().startsWith(closer)) return undefined;
  const open = before.slice(before.lastIndexOf(opener)).trim();
  const untilText = rest.includes(MARK.assistant) ? rest.slice(0, rest.indexOf(MARK.assistant)).trim() : closer;
  const family = withReasoning(parts.family, open, [...new Set([untilText, closer])]);

  // What seemed an opener can be the header of every reply.
  const unreasoned = writtenReply(parts, TEXT_REPLY, MARK.assistant);
  const keepsText =
    isWritten(unreasoned) && (await readBack({ ...parts, family }, unreasoned)).content.includes(MARK.assistant);
  return keepsText && (await isReadBy(family)) ? family : undefined;
}

/** A pair such as `<x:think>` and `</x:think>`, which a template can name without ever writing it. */
function withNamedReasoning({ family, template, tokenizer }: Parts): Family {
  const named = markersIn(template.source.toolUse);
  const exists = (marker: string): boolean => named.includes(marker) || tokenizer.addedId(marker) !== undefined;
  for (const close of named.filter((marker) => SUGGESTS_REASONING.test(marker) && !family.markers.includes(marker))) {
    const open = ["", "start", "begin", "START", "BEGIN"]
      .map((word) => close.replace(word ? /end/i : "/", word))
      .find((marker) => marker !== close && exists(marker));
    if (open) return withReasoning(family, open, [close]);
  }
  return family;
}

/** A generation prompt can end with the opener of the text. */
function withOpenedText({ family, template }: Parts): Family {
  const { fields } = family.spec;
  const prompt =
    template
      .trial([said("user")])
      ?.split(MARK.user)[1]
      ?.trimEnd() ?? "";
  const opened = fields.content?.find(({ open, open_pattern }) => {
    const match = new Pattern(open ?? open_pattern ?? []).last(prompt);
    return match?.end === prompt.length;
  });
  if (!opened) return family;
  const content = [...(fields.content ?? []), { ...opened, open: undefined, open_pattern: String.raw`\A` }];
  return changed(family, { fields: { ...fields, content } });
}

/** A forced call starts with what two calls to one tool have in common. */
async function withForcedCalls(parts: Parts): Promise<Family> {
  const { family } = parts;
  if (family.forcedOpening || !family.readsCalls || (await roundTrip(parts)).result !== "read") return family;
  const replies = [callingReply({}), callingReply({ text: "" })];
  const [bare, other] = replies.map((reply) => writtenReply(parts, reply, MARK.tool)).filter(isWritten);
  if (!bare || !other) return family;
  const common = bare.text.slice(
    0,
    bare.text.split("").findIndex((char, at) => char !== other.text[at]),
  );
  // Empty reasoning is closed by whoever forces the call, and a token must not be cut in two.
  const closedAt = family.reasoningClose.trim() ? common.indexOf(family.reasoningClose.trim()) : -1;
  const opening = common
    .slice(closedAt < 0 ? 0 : closedAt + family.reasoningClose.trim().length)
    .replace(/(<[^>]*| ?\{)$/, "");
  const required = opening.slice(0, Math.max(opening.indexOf(MARK.tool), 0)).replace(/ "?$/, "");
  if (!required.trim() || opening.includes(replies[0]?.toolCalls[0]?.id ?? "")) return family;
  return changed(family, { forced: [{ required, named: opening.replaceAll(MARK.tool, "{name}") }] });
}

export async function completeFamily(parts: Parts): Promise<Family> {
  const opened = { ...parts, family: withOpenedText(parts) };
  const family = (await withWrittenReasoning(opened)) ?? withNamedReasoning(opened);
  return withForcedCalls({ ...parts, family });
}
