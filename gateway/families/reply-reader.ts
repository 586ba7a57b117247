import { randomId } from "../../src/shared/digest.js";
import type { Model } from "../model/model.js";
import type { FinishReason, Reply, TextDelta, Warning } from "../types.js";
import type { ParseOptions, ReplyParser, Segment } from "./family.js";
import { Scanner } from "./scanner.js";

/** Builds a reply from sampled ids, passing text and reasoning on as soon as they are certain. */
export class ReplyReader {
  private readonly scanner: Scanner;
  private readonly parser: ReplyParser;
  private readonly written = { text: "", reasoning: "" };

  constructor(
    private readonly model: Model,
    options: ParseOptions,
    private readonly onDelta: (delta: TextDelta) => void,
  ) {
    this.scanner = new Scanner(model.tokenizer, model.family.markers);
    this.parser = model.family.parser(options);
  }

  push(ids: Iterable<number>): void {
    for (const id of ids) if (!this.model.stopIds.includes(id)) this.parse(this.scanner.push(id));
  }

  end(finishReason: FinishReason): { reply: Reply; warnings: readonly Warning[] } {
    this.parse(this.scanner.flush());
    const { deltas, calls, endedInReasoning, warnings } = this.parser.end(finishReason);
    this.emit(deltas);
    const toolCalls = calls.map((call) => ({ id: `call_${randomId().slice(0, 24)}`, ...call }));
    const { text: content, reasoning } = this.written;
    return { reply: { role: "assistant", content, reasoning, toolCalls, finishReason, endedInReasoning }, warnings };
  }

  private parse(segments: readonly Segment[]): void {
    for (const segment of segments) this.emit(this.parser.push(segment));
  }

  private emit(deltas: readonly TextDelta[]): void {
    for (const delta of deltas) {
      this.written[delta.type] += delta.text;
      this.onDelta(delta);
    }
  }
}
