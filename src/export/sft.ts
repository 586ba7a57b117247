// Chat messages, in the shape that transformers' chat templates and TRL's SFTTrainer take.
import { parseObjectExactly } from "../../common/spellings.js";
import type { Transcript, TranscriptEntry } from "../../gateway/store/transcripts.js";
import type { Turn } from "../../gateway/turn/types.js";
import type { StoredEpisode } from "../records/episode.js";
import { type ContentReader, contentReader, type InlineImage } from "./content.js";
import { type Chunk, type Format, type FormatOptions, NO_REPLY, transcriptsIn } from "./format.js";
import { Float, jsonLine } from "./json-line.js";

/** Gives a call's id as the model knows it. The agent was given another. */
type ShownId = (issued: string) => string;

function shownIds(turns: readonly Turn[]): ShownId {
  const written = new Map(turns.flatMap(({ reply }) => reply.toolCalls).map(({ id, modelId }) => [id, modelId]));
  return (issued) => written.get(issued) ?? issued;
}

function toMessage({ message, turn }: TranscriptEntry, shown: ShownId, content: unknown = message.content): object {
  const { role } = message;
  if (message.role === "tool") return { role, content, name: message.name, tool_call_id: shown(message.toolCallId) };
  if (message.role !== "assistant") return { role, content, name: message.name };
  const calls = message.toolCalls.map(({ id, name, arguments: text }) => ({
    id: shown(id),
    type: "function",
    function: { name, arguments: parseObjectExactly(text) ?? text },
  }));
  return {
    role,
    content,
    // Templates differ in which of the two they read.
    ...(message.reasoning && { reasoning_content: message.reasoning, thinking: message.reasoning }),
    ...(calls.length > 0 && { tool_calls: calls }),
    weight: turn ? 1 : 0,
  };
}

const toPart = (part: string | InlineImage): object =>
  typeof part === "string" ? { type: "text", text: part } : { type: "image" };

/** A template would end such a reply as if it were whole, and so teach the model to stop in mid-sentence. */
const isCut = ({ turn }: TranscriptEntry): boolean => turn?.reply.finishReason === "length";
const isWhole = (entry: TranscriptEntry): boolean => Boolean(entry.turn) && !isCut(entry);
const isContextReply = ({ message, turn }: TranscriptEntry): boolean => message.role === "assistant" && !turn;

export const open = ({ per_turn, outcome, hasMetadata = false }: FormatOptions): Format =>
  new SftFormat(per_turn, outcome, hasMetadata);

class SftFormat implements Format {
  readonly binary = false;
  private readonly counts = { examples: 0, cut: 0, withContextReplies: 0 };

  constructor(
    private readonly perTurn: boolean,
    private readonly askedOutcomes: readonly string[],
    private readonly hasMetadata: boolean,
  ) {}

  reasonToSkip(episode: StoredEpisode): string | null {
    const { reward, reward_info: info, outcome } = episode.header;
    // An SFT trainer does not look at rewards. A session that no runner opened and nobody graded has not failed.
    const isEpisode = outcome !== null || episode.session?.settings.metadata.episode_id !== undefined;
    const hasFailed = reward === null && (isEpisode || info !== null);
    if (hasFailed && !this.askedOutcomes.some((each) => each === outcome))
      return "with a null reward, which sft takes only when --outcome names their outcome";
    const transcripts = transcriptsIn(episode);
    if (transcripts.length === 0) return NO_REPLY;
    const hasExample = transcripts.some(({ entries }) => this.usable(entries).some(isWhole));
    const wasCut = transcripts.some(({ entries }) => entries.some(isCut));
    return wasCut && !hasExample ? "with no whole reply to learn from, since a token limit cut one short" : null;
  }

  *encode(episode: StoredEpisode): Generator<Chunk> {
    const { reward, reward_info: _info, attempt: _attempt, metadata = null, ...identity } = episode.header;
    const shown = shownIds(episode.turns() ?? []);
    for (const transcript of transcriptsIn(episode))
      for (const example of this.examples(transcript, shown, contentReader(episode, transcript))) {
        this.counts.examples++;
        yield* jsonLine({
          ...example,
          tools: transcript.tools,
          chat_template_kwargs: transcript.templateArgs,
          kind: transcript.chain.kind,
          reward: reward === null ? null : new Float(reward),
          ...identity,
          // As text, and in every example or none, since `datasets` takes the columns and their types from the first ones.
          metadata: this.hasMetadata ? JSON.stringify(metadata) : undefined,
        });
      }
  }

  notes(): string[] {
    const { examples, cut, withContextReplies } = this.counts;
    const notes = [`Examples: ${examples}.`];
    if (withContextReplies > 0)
      notes.push(
        `Warning: ${withContextReplies} of them hold assistant messages that are only context (weight 0). ` +
          "TRL ignores weights and would train on those; --per-turn keeps them out of the loss.",
      );
    if (cut > 0)
      notes.push(
        `Replies that a token limit cut short, and that no example trains: ${cut}.${this.perTurn ? "" : " An example ends before the first such reply."}`,
      );
    return notes;
  }

  /** A whole conversation ends with the last reply before its first cut one. */
  private usable(entries: readonly TranscriptEntry[]): readonly TranscriptEntry[] {
    const cutAt = this.perTurn ? -1 : entries.findIndex(isCut);
    return cutAt < 0 ? entries : entries.slice(0, entries.slice(0, cutAt).findLastIndex(isWhole) + 1);
  }

  private *examples(transcript: Transcript, shown: ShownId, read: ContentReader): Generator<Record<string, unknown>> {
    this.counts.cut += transcript.entries.filter(isCut).length;
    const entries = this.usable(transcript.entries);
    const parts = entries.map(({ message }) => read(message));
    const urls = parts.map((some) => some.flatMap((part) => (typeof part === "string" ? [] : part.url)));
    const hasImages = urls.some(({ length }) => length > 0);
    // Every message is then in parts, or TRL would put all the images into the first user's text.
    const messages = entries.map((entry, at) =>
      toMessage(entry, shown, hasImages ? parts[at]?.map(toPart) : undefined),
    );
    const imagesBefore = (end: number): string[] | undefined => (hasImages ? urls.slice(0, end).flat() : undefined);
    if (this.perTurn) {
      for (const [at, entry] of entries.entries())
        if (isWhole(entry))
          yield {
            prompt: messages.slice(0, at),
            completion: [messages[at]],
            images: imagesBefore(at),
            truncated: false,
          };
    } else if (entries.length > 0) {
      if (entries.some(isContextReply)) this.counts.withContextReplies++;
      yield { messages, images: imagesBefore(entries.length), truncated: entries.length < transcript.entries.length };
    }
  }
}
