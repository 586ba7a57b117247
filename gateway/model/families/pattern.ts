import { anyOf } from "../tokenizer.js";
import { MORE, type Translation, translate } from "./python-regex.js";

export interface Match {
  readonly start: number;
  readonly end: number;
  /** The named groups that took part. */
  readonly groups: Readonly<Record<string, string>>;
}

/** What models have tokens for: `<tag>`, `[TAG]`, and DeepSeek's `｜TAG｜`. */
const MARKER = /<[^<>\s]+>|\[\/?[A-Z_]+\]|｜\w+｜/gu;

export const markersIn = (text: string): string[] => text.match(MARKER) ?? [];

/** A pattern in Python's syntax, or a choice of plain texts. */
export class Pattern {
  readonly markers: readonly string[];
  readonly groups: readonly string[];
  readonly looksBack: boolean;
  private readonly anywhere: RegExp;
  private readonly here: RegExp;
  private readonly partial: RegExp;

  /** `dropsOuterSpace` leaves out optional whitespace at either end, which would only delay a match. */
  constructor(source: string | readonly string[], dropsOuterSpace = false) {
    const isPlain = typeof source !== "string";
    const translation: Translation = translate(isPlain ? anyOf(source) : source, dropsOuterSpace);
    const { whole, partial, flags, literals } = translation;
    this.markers = literals.flatMap((text) => {
      const markers = markersIn(text);
      return markers.length === 0 && isPlain && /\S\S/.test(text) ? [text.trim()] : markers;
    });
    this.groups = translation.groups;
    this.looksBack = translation.looksBack;
    this.anywhere = new RegExp(whole, `g${flags}`);
    this.here = new RegExp(whole, `y${flags}`);
    this.partial = new RegExp(`(?!${MORE}?$)${partial}`, `g${flags}`);
  }

  search(text: string, from = 0): Match | null {
    return this.run(this.anywhere, text, from);
  }

  matchAt(text: string, at: number): Match | null {
    return this.run(this.here, text, at);
  }

  /** The last match that is not empty. */
  last(text: string): Match | null {
    let last: Match | null = null;
    for (let match = this.search(text); match; match = this.search(text, Math.max(match.end, match.start + 1)))
      if (match.end > match.start) last = match;
    return last;
  }

  /** For text that is still arriving: the first match, unless more text could change it. Then, where it would start. */
  searchSoFar(text: string, from: number): Match | number | null {
    this.partial.lastIndex = from;
    const found = this.partial.exec(text + MORE);
    if (!found) return null;
    return this.partial.lastIndex > text.length ? found.index : this.matchAt(text, found.index);
  }

  private run(regex: RegExp, text: string, from: number): Match | null {
    regex.lastIndex = from;
    const found = regex.exec(text);
    if (!found) return null;
    const named = this.groups.flatMap((name, at) =>
      name && found[at + 1] !== undefined ? [[name, found[at + 1]]] : [],
    );
    return { start: found.index, end: regex.lastIndex, groups: Object.fromEntries(named) };
  }
}
