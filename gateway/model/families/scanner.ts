import { TextDecoder } from "node:util";
import type { Tokenizer } from "../tokenizer.js";
import type { Segment } from "./family.js";

/**
 * Turns ids into text and markers as they arrive. A marker that has its own token counts only as that token, so text
 * that spells it stays text. Others are found by their spelling. Partial characters and spellings are held back.
 */
export class Scanner {
  /** Made at the first token that is not whole characters. */
  private utf8: TextDecoder | undefined;
  private mayHoldBytes = false;
  private readonly byId = new Map<number, string>();
  private readonly bySpelling: string[] = [];
  private pending = "";

  constructor(
    private readonly tokenizer: Tokenizer,
    markers: readonly string[],
  ) {
    for (const marker of markers) {
      const id = tokenizer.addedId(marker);
      if (id === undefined) this.bySpelling.push(marker);
      else this.byId.set(id, marker);
    }
  }

  push(id: number): Segment[] {
    const marker = this.byId.get(id);
    if (marker !== undefined) return [...this.flush(), { isMarker: true, text: marker }];

    const text = this.pending + this.decode(id);
    if (this.bySpelling.length === 0) return [{ isMarker: false, text }];
    const segments: Segment[] = [];
    let start = 0;
    let at = 0;
    while (at < text.length) {
      const rest = text.slice(at);
      const found = this.bySpelling.find((spelling) => rest.startsWith(spelling));
      if (found) {
        segments.push({ isMarker: false, text: text.slice(start, at) }, { isMarker: true, text: found });
        at += found.length;
        start = at;
      } else if (this.bySpelling.some((spelling) => spelling.startsWith(rest))) break;
      else at++;
    }
    this.pending = text.slice(at);
    return [...segments, { isMarker: false, text: text.slice(start, at) }];
  }

  flush(): Segment[] {
    const text = this.pending + (this.utf8?.decode() ?? "");
    this.pending = "";
    return [{ isMarker: false, text }];
  }

  private decode(id: number): string {
    const whole = this.tokenizer.textOf(id);
    if (whole && !this.mayHoldBytes) return whole;
    this.mayHoldBytes = !whole;
    this.utf8 ??= new TextDecoder("utf-8", { ignoreBOM: true });
    return this.utf8.decode(this.tokenizer.bytesOf(id), { stream: true });
  }
}
