import { randomId } from "../../../common/digest.js";
import type { FinishReason, Reply, TextDelta, Warning } from "../../turn/types.js";
import type { Tokenizer } from "../tokenizer.js";
import type { Family } from "./family.js";
import type { ReplyParser } from "./parser.js";
import { type ParseOptions, SUGGESTS_REASONING } from "./reading.js";
import { Scanner } from "./scanner.js";
import { StopFilter } from "./stop-filter.js";

/** What it takes to read a model's replies. */
export interface ReplyFormat {
  readonly tokenizer: Tokenizer;
  readonly family: Family;
  readonly stopIds: readonly number[];
}

export interface ReadOptions extends ParseOptions {
  /** Stop sequences. They count in the text only, and not in reasoning or inside a call. */
  readonly stop: readonly string[];
}

const FEW_TOKENS = 3;

export const newCallId = (): string => `call_${randomId().slice(0, 24)}`;

/** Builds a reply from sampled ids, passing text and reasoning on as soon as they are certain. */
export class ReplyReader {
  private readonly scanner: Scanner;
  private readonly parser: ReplyParser;
  private readonly stops: StopFilter;
  private readonly written = { text: "", reasoning: "" };
  private reasoningTokens = 0;
  private stopToken = "";
  private isFirstToken = true;
  /** A special token that may have opened reasoning, though the family does not know it. */
  private unknownMarker: string | undefined;

  constructor(
    private readonly model: ReplyFormat,
    options: ReadOptions,
    private readonly onDelta: (delta: TextDelta) => void,
  ) {
    this.scanner = new Scanner(model.tokenizer, model.family.markers);
    this.parser = model.family.parser(options);
    this.stops = new StopFilter(options.stop);
  }

  /** A stop sequence has ended the reply. */
  get stopped(): boolean {
    return this.stops.matched !== null;
  }

  /** Reads ids that stand in the prompt, as the start of the reply. It gives what they say, which is not the reply's. */
  force(ids: Uint32Array): Pick<Reply, "content" | "reasoning"> {
    const read = { text: "", reasoning: "" };
    const deltas = Array.from(ids).flatMap((id) => this.parser.push(this.scanner.push(id)));
    for (const { type, text } of [...deltas, this.parser.release()]) read[type] += text;
    return { content: read.text, reasoning: read.reasoning };
  }

  push(id: number): void {
    if (!this.model.stopIds.includes(id)) {
      this.noteUnknownMarker(id);
      this.read(this.scanner.push(id), 1);
      return;
    }
    this.stopToken = this.model.tokenizer.textOf(id);
    if (this.parser.inReasoning) this.reasoningTokens++;
  }

  /** As `push` for each, where there is no stop sequence. Text between control tokens is mostly read in one piece. */
  pushAll(ids: readonly number[]): void {
    const { tokenizer, stopIds } = this.model;
    const run: string[] = [];
    for (const id of ids) {
      if (this.isFirstToken || tokenizer.isAdded(id) || stopIds.includes(id)) {
        this.readRun(run.splice(0));
        this.push(id);
      } else run.push(this.scanner.push(id));
    }
    this.readRun(run);
  }

  end(id: string, engineReason: FinishReason): { reply: Reply; warnings: readonly Warning[] } {
    this.parse(this.scanner.flush());
    const { deltas, calls, warnings } = this.parser.end(this.stopped ? "stop" : engineReason, this.stopToken);
    this.pass(deltas);
    this.emit({ type: "text", text: this.stops.flush() });
    const reply: Reply = {
      id,
      role: "assistant",
      content: this.written.text,
      reasoning: this.written.reasoning,
      toolCalls: calls.map(({ modelId, ...call }) => ({
        id: newCallId(),
        ...call,
        ...(modelId && this.model.family.takesCallId(modelId) && { modelId }),
      })),
      finishReason: this.stopped ? "stop" : engineReason,
      stopSequence: this.stops.matched,
      endedInReasoning: this.parser.inReasoning,
      reasoningTokens: this.reasoningTokens,
    };
    const marker = this.unknownMarker;
    if (!marker || !reply.content.includes(marker)) return { reply, warnings };
    const detail = `the text holds ${marker}, which the family does not know; if it marks reasoning, give --family a file`;
    return { reply, warnings: [...warnings, { code: "unknown_marker", detail }] };
  }

  private readRun(texts: readonly string[]): void {
    if (texts.length <= FEW_TOKENS) {
      for (const text of texts) this.read(text, 1);
      return;
    }
    const [whole, half] = [texts.join(""), texts.length >> 1];
    if (this.parser.isPlain(whole)) this.read(whole, texts.length);
    else for (const part of [texts.slice(0, half), texts.slice(half)]) this.readRun(part);
  }

  private read(scanned: string, tokens: number): void {
    const wasReasoning = this.parser.inReasoning;
    this.parse(scanned);
    if (wasReasoning || this.parser.inReasoning) this.reasoningTokens += tokens;
  }

  private noteUnknownMarker(id: number): void {
    const { tokenizer, family } = this.model;
    const { isFirstToken } = this;
    this.isFirstToken = false;
    if (!tokenizer.isControl(id)) return;
    const token = tokenizer.textOf(id);
    if ((isFirstToken || SUGGESTS_REASONING.test(token)) && !family.markers.includes(token))
      this.unknownMarker ??= token;
  }

  private parse(scanned: string): void {
    if (this.stopped) return;
    this.pass(this.parser.push(scanned));
    if (!this.stops.hasSequences) return;
    const { parser, scanner, stops } = this;
    const undecided = parser.undecided(scanner.longest);
    const certain = scanner.isFalseStart(undecided) ? undecided : "";
    // All of a long run of whitespace but its end has been searched.
    const end = parser.takeHeldEnd(stops.longest);
    if (end.length < parser.heldText.length && !stops.isIn(end + certain)) return;
    this.emit({ type: "text", text: stops.push("", parser.heldText + certain) });
  }

  private pass(deltas: readonly TextDelta[]): void {
    for (const { type, text } of deltas) this.emit({ type, text: type === "text" ? this.stops.push(text) : text });
  }

  private emit(delta: TextDelta): void {
    if (!delta.text) return;
    this.written[delta.type] += delta.text;
    this.onDelta(delta);
  }
}
