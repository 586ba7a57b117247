import type { Model } from "../model/model.js";
import type { Branch, ModelCall, Turn } from "../types.js";
import { type Placement, pathTo } from "./tree.js";

export interface Prompt {
  /** The turn whose ids this prompt extends. Null when it was rendered whole. */
  readonly parent: Turn | null;
  /** Set when the history matched, and the template still forced a new root. */
  readonly branch: Branch | null;
  readonly ids: Uint32Array;
  /** The end of `ids` that is new. */
  readonly contextIds: Uint32Array;
  /** The end of `contextIds` that `tool_choice` forced. It is context, and the reply is parsed as starting with it. */
  readonly forcedIds: Uint32Array;
  readonly startsInReasoning: boolean;
}

/** Enough ids to spell a reasoning marker one byte at a time. */
const PROMPT_END_IDS = 32;

function concat(parts: readonly Uint32Array[]): Uint32Array {
  const whole = new Uint32Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

/** The ids between a stored reply and the next sample, or null if the template cannot be extended. */
async function seamAfter(parent: Turn, following: ModelCall, model: Model): Promise<Uint32Array | null> {
  const text = model.template.renderAfterReply(following);
  if (text === null) return null;
  const last = parent.sampledIds.at(-1) ?? -1;
  const ended = model.stopIds.includes(last);
  const close = parent.reply.endedInReasoning && !ended ? model.family.reasoningClose : "";
  const ids = await model.tokenizer.encode(close + text);
  return ended && ids[0] === last ? ids.subarray(1) : ids;
}

type Context = Pick<Prompt, "parent" | "branch" | "contextIds"> & { readonly earlier: readonly Uint32Array[] };

async function buildContext(
  call: ModelCall,
  { parent, added }: Placement,
  turns: readonly Turn[],
  model: Model,
): Promise<Context> {
  const { template, tokenizer } = model;
  const whole = async (branch: Branch | null): Promise<Context> => ({
    parent: null,
    branch,
    earlier: [],
    contextIds: await tokenizer.encode(template.render(call)),
  });
  if (!parent) return whole(null);

  const contextIds = await seamAfter(parent, { ...call, messages: added }, model);
  if (!contextIds)
    return whole({ reason: "template_not_appendable", detail: "the template does not keep earlier replies" });

  const earlier = pathTo(turns, parent).flatMap((turn) => [turn.contextIds, turn.sampledIds]);
  if (model.reasoningHistory === "template") {
    const deployed = await whole({
      reason: "template_rewrote_history",
      detail: "the template renders earlier turns differently",
    });
    // Compared as text, so that a reply sampled in an unusual split still extends its row.
    if (tokenizer.decode(deployed.contextIds) !== tokenizer.decode(concat([...earlier, contextIds]))) return deployed;
  }
  return { parent, branch: null, earlier, contextIds };
}

/** Stored ids are reused as they are, and only what is new is rendered and encoded. */
export async function buildPrompt(
  call: ModelCall,
  placement: Placement,
  turns: readonly Turn[],
  model: Model,
): Promise<Prompt> {
  const { family, tokenizer } = model;
  const { parent, branch, earlier, contextIds: rendered } = await buildContext(call, placement, turns, model);
  const startsInReasoning = family.opensReasoning(tokenizer.decode(rendered.subarray(-PROMPT_END_IDS)));
  const forcedIds =
    call.toolChoice === "auto" || call.toolChoice === "none"
      ? new Uint32Array()
      : await tokenizer.encode(
          (startsInReasoning ? family.reasoningClose : "") + family.forcedOpening(call.toolChoice),
        );
  const contextIds = concat([rendered, forcedIds]);
  return { parent, branch, ids: concat([...earlier, contextIds]), contextIds, forcedIds, startsInReasoning };
}
