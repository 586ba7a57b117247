import { ApiError } from "../../common/http/errors.js";
import type { Model } from "../model/model.js";
import { placePrefill } from "../model/prefill.js";
import type { Following } from "../model/seam.js";
import type { ImageSpan } from "../turn/images.js";
import { inCallOrder } from "../turn/messages.js";
import { concatIds } from "../turn/tokens.js";
import type { Branch, Message, ModelCall, ToolChoice, Turn } from "../turn/types.js";
import { type ImageIds, withImages } from "./expansion.js";
import { LastPrompt } from "./last-prompt.js";
import { withNotes } from "./notes.js";
import { type Placement, pathTo } from "./tree.js";

/** Agents recognise this exact wording, and compact their history when they see it. */
export class PromptTooLong extends ApiError {
  constructor(
    readonly tokens: number,
    maximum: number,
  ) {
    // A prompt that fills the window exactly is one token short of room for a reply.
    const needed = Math.max(tokens, maximum + 1);
    super(
      "context_length_exceeded",
      `prompt is too long: ${needed} tokens > ${maximum} maximum. This model's maximum context length is ${maximum} tokens.`,
    );
  }
}

export interface Prompt {
  /** The turn whose ids this prompt extends. Null when it was rendered whole. */
  readonly parent: Turn | null;
  /** Set when the history matched, and the template still forced a new root. */
  readonly branch: Branch | null;
  readonly ids: Uint32Array;
  /** The end of `ids` that is new. */
  readonly contextIds: Uint32Array;
  /** For the end of `contextIds` that `tool_choice` or a prefill forced. The reply is parsed as starting with these. */
  readonly forcedIds: Uint32Array;
  readonly startsInReasoning: boolean;
  /** All that `ids` has. */
  readonly images: readonly ImageSpan[];
}

/** Enough ids to spell a reasoning marker one byte at a time. */
const PROMPT_END_IDS = 32;

/** An echo has the ids that we issued, and the model should see those that it wrote. */
function withModelIds(messages: readonly Message[], turns: readonly Turn[]): Message[] {
  const issued = new Map(
    turns.flatMap(({ reply }) => reply.toolCalls).map(({ id, modelId }) => [id, modelId && { modelId }]),
  );
  return messages.map((message) =>
    message.role === "assistant"
      ? { ...message, toolCalls: message.toolCalls.map((call) => ({ ...call, ...(issued.get(call.id) || {}) })) }
      : message,
  );
}

type Context = Pick<Prompt, "parent" | "branch" | "contextIds" | "images"> & {
  readonly earlier: readonly Uint32Array[];
};
/** Makes what the template wrote into the text to encode. */
type Finish = (rendered: string) => string;
type Start = Context & Pick<Prompt, "forcedIds" | "startsInReasoning">;

/** Stored ids are reused as they are, and only what is new is rendered and encoded. */
export class PromptBuilder {
  constructor(
    private readonly model: Model,
    private readonly contextLength: number,
    /** Fixed for the session, or a template that prints the date would change its prefix at midnight. */
    private readonly date: Date,
    /** Set if the model is shown images. */
    private readonly imageIds?: ImageIds,
  ) {}

  /** Throws `context_length_exceeded` unless the prompt leaves room for a token. */
  async build(call: ModelCall, placement: Placement, turns: readonly Turn[]): Promise<Prompt> {
    const { parent, branch, earlier, contextIds, forcedIds, startsInReasoning, images } = call.prefill
      ? await this.prefilled(call.prefill, call, placement, turns)
      : await this.fresh(call, placement, turns);
    const length = earlier.reduce((sum, part) => sum + part.length, contextIds.length);
    if (length >= this.contextLength) throw new PromptTooLong(length, this.contextLength);
    const ids = call.memory?.(LastPrompt).join(earlier, contextIds, images) ?? concatIds([...earlier, contextIds]);
    return { parent, branch, ids, contextIds, forcedIds, startsInReasoning, images };
  }

  /** The length that `build` would give, or refuse. */
  async measure(call: ModelCall, placement: Placement, turns: readonly Turn[]): Promise<number> {
    try {
      return (await this.build(call, placement, turns)).ids.length;
    } catch (error) {
      if (error instanceof PromptTooLong) return error.tokens;
      throw error;
    }
  }

  private async fresh(call: ModelCall, placement: Placement, turns: readonly Turn[]): Promise<Start> {
    const { family, tokenizer } = this.model;
    const { parent, branch, earlier, images, contextIds: rendered } = await this.context(call, placement, turns);
    const promptEnd = tokenizer.decode(rendered.subarray(-PROMPT_END_IDS));
    const forcedIds = await this.forced(call.toolChoice, promptEnd);
    const startsInReasoning = family.opensReasoning(promptEnd);
    return {
      parent,
      branch,
      earlier,
      images,
      contextIds: concatIds([rendered, forcedIds]),
      forcedIds,
      startsInReasoning,
    };
  }

  private async prefilled(
    prefill: string,
    call: ModelCall,
    placement: Placement,
    turns: readonly Turn[],
  ): Promise<Start> {
    if (call.outputFormat || (call.toolChoice !== "auto" && call.toolChoice !== "none"))
      throw new ApiError(
        "invalid_request",
        "a prefilled reply cannot also have a forced tool call or an output format",
      );
    const { addTo, toRead, startsInReasoning } = placePrefill(this.model, prefill, call, this.date);
    // Encoded with what precedes it, or some tokenizers would start it with a space.
    const context = await this.context(call, placement, turns, addTo);
    return { forcedIds: await this.encode(toRead, 0), startsInReasoning, ...context };
  }

  private async context(
    call: ModelCall,
    placement: Placement,
    turns: readonly Turn[],
    finish: Finish = String,
  ): Promise<Context> {
    const { template, tokenizer, reasoningHistory } = this.model;
    const { parent, added, keys } = placement;
    const whole = async (branch: Branch | null): Promise<Context> => {
      call.keepJsonSpelling?.();
      const messages = withNotes(withModelIds(call.messages, turns), call, keys, {});
      const text = template.render({ ...call, messages }, this.date);
      const { ids, spans } = await withImages(await this.encode(finish(text), 0), messages, 0, this.imageIds);
      return { parent: null, branch, earlier: [], contextIds: ids, images: spans };
    };
    if (!parent) return whole(null);

    const system = call.messages.find(({ role }) => role === "system");
    // The calls stand as we sampled them, however they were echoed.
    const messages = withNotes(inCallOrder(added, parent.reply), call, keys, parent.keys);
    const beforeReply = (): Message[] => withModelIds(placement.messages.slice(0, -added.length - 1), turns);
    const seam = await this.seamAfter(parent, { system, earlier: beforeReply, ...call, messages }, finish);
    if (!seam)
      return whole({
        reason: "template_not_appendable",
        detail: "the template changes earlier turns when a new one follows",
      });

    const last = call.memory?.(LastPrompt).of(parent);
    const earlier: Uint32Array[] = last ? [last.ids, parent.sampled.ids] : [];
    const images: ImageSpan[] = last ? [...last.images] : [];
    for (const turn of last ? [] : pathTo(turns, parent)) {
      earlier.push(turn.contextIds, turn.sampled.ids);
      if (turn.images) images.push(...turn.images.added);
    }
    const before = parent.promptLength + parent.sampled.ids.length;
    const { ids: contextIds, spans } = await withImages(seam, messages, before, this.imageIds);
    if (reasoningHistory === "template") {
      const deployed = await whole({
        reason: "template_rewrote_history",
        detail: "the template renders earlier turns differently",
      });
      // Compared as text, so that a reply sampled in an unusual split still extends its row.
      if (tokenizer.decode(deployed.contextIds) !== tokenizer.decode(concatIds([...earlier, contextIds])))
        return deployed;
    }
    return { parent, branch: null, earlier, contextIds, images: images.concat(spans) };
  }

  /** The ids between a stored reply and the next sample, or null if the template cannot be extended. */
  private async seamAfter(parent: Turn, following: Following, finish: Finish): Promise<Uint32Array | null> {
    const { seams, stopIds, family, tokenizer } = this.model;
    const last = parent.sampled.ids.at(-1) ?? -1;
    const ended = stopIds.includes(last);
    const text = seams.afterReply(parent.reply, following, this.date, ended);
    if (text === null) return null;
    const close = parent.reply.endedInReasoning && !ended ? family.reasoningClose : "";
    const closers = family.turnClosers?.map((token) => tokenizer.addedId(token)) ?? [];
    // Whitespace that the template puts before its end of turn was the model's to write.
    const isClosed = ended && text.trimStart().startsWith(tokenizer.decode([last]));
    const ids = await this.encode(
      close + finish(isClosed ? text.trimStart() : text),
      parent.promptLength + parent.sampled.ids.length,
    );
    const isSampled = (ended && ids[0] === last) || (closers.includes(ids[0]) && closers.includes(last));
    return isSampled ? ids.subarray(1) : ids;
  }

  private async forced(choice: ToolChoice, promptEnd: string): Promise<Uint32Array> {
    const { family, tokenizer, template } = this.model;
    if (choice === "auto" || choice === "none") return new Uint32Array();
    const shielded = choice === "required" ? choice : { name: tokenizer.shield(choice.name) };
    const opening = family.forcedOpening?.(shielded, template.source.toolUse, promptEnd);
    if (opening === undefined)
      throw new ApiError("invalid_request", "tool_choice: this model's way to call tools is not known");
    return this.encode((family.opensReasoning(promptEnd) ? family.reasoningClose : "") + opening, 0);
  }

  private async encode(text: string, idsBefore: number): Promise<Uint32Array> {
    const estimate = await this.model.tokenizer.estimateIfOver(text, this.contextLength);
    if (estimate !== null) throw new PromptTooLong(idsBefore + estimate, this.contextLength);
    return this.model.tokenizer.encode(text);
  }
}
