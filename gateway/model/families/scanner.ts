import { TextDecoder } from "node:util";
import { anyOf, type Tokenizer } from "../tokenizer.js";

/** Stands inside a marker that was only spelled, so that no pattern finds it. Decoded text holds no lone surrogate. */
const BREAK = "\udbff";
const BREAKS = /\u{dbff}/gu;

/** Scanned text as the model wrote it. */
export const unbroken = (text: string): string => text.replace(BREAKS, "");

interface Markers {
  readonly tokenizer: Tokenizer;
  readonly tokens: ReadonlyMap<number, string>;
  /** Those that have no token. */
  readonly spelled: readonly string[];
  readonly anyToken: RegExp;
  readonly tokenStart: RegExp;
  readonly longest: number;
}

/** They are the same for each of a model's replies. */
const sorted = new WeakMap<readonly string[], Markers>();

function sortMarkers(tokenizer: Tokenizer, markers: readonly string[]): Markers {
  const tokens = new Map<number, string>();
  const spelled: string[] = [];
  for (const marker of markers) {
    const id = tokenizer.addedId(marker);
    if (id === undefined) spelled.push(marker);
    else tokens.set(id, marker);
  }
  const spellings = [...tokens.values()];
  const anyToken = new RegExp(anyOf(spellings), "g");
  const tokenStart = new RegExp(anyOf(spellings.map((text) => text.charAt(0))));
  return {
    tokenizer,
    tokens,
    spelled,
    anyToken,
    tokenStart,
    longest: Math.max(0, ...spellings.map(({ length }) => length)),
  };
}

/** Turns ids into text as they arrive. A marker that has its own token counts only as that token. */
export class Scanner {
  /** Made at the first token that is not whole characters. */
  private utf8: TextDecoder | undefined;
  private mayHoldBytes = false;
  private readonly tokens: ReadonlyMap<number, string>;
  private readonly spelledMarkers: readonly string[];
  private readonly anyToken: RegExp;
  private readonly tokenStart: RegExp;
  /** Of the markers that have tokens. */
  readonly longest: number;
  /** The latest ordinary text, while a token's spelling may have begun in it. */
  private recent = "";

  constructor(
    private readonly tokenizer: Tokenizer,
    markers: readonly string[],
  ) {
    const known = sorted.get(markers);
    const found = known?.tokenizer === tokenizer ? known : sortMarkers(tokenizer, markers);
    sorted.set(markers, found);
    this.tokens = found.tokens;
    this.spelledMarkers = found.spelled;
    this.anyToken = found.anyToken;
    this.tokenStart = found.tokenStart;
    this.longest = found.longest;
  }

  push(id: number): string {
    const marker = this.tokens.get(id);
    if (marker !== undefined) return this.flush() + marker;
    const text = this.decode(id);
    if (!this.recent && !this.tokenStart.test(text)) return text;

    const [known, seen] = [this.recent.length, this.recent + text];
    const recent = seen.slice(-this.longest);
    this.recent = this.tokenStart.test(recent) ? recent : "";
    const broken = seen.replace(this.anyToken, (spelling, at: number) =>
      at + spelling.length > known ? spelling.replace(/.$/su, `${BREAK}$&`) : spelling,
    );
    return broken.slice(known);
  }

  flush(): string {
    this.recent = "";
    return this.utf8?.decode() ?? "";
  }

  /** Whether this text starts only markers that have tokens, and so will stay text. */
  isFalseStart(text: string): boolean {
    const isBegun = (marker: string): boolean => marker !== text && marker.startsWith(text);
    return [...this.tokens.values()].some(isBegun) && !this.spelledMarkers.some(isBegun);
  }

  private decode(id: number): string {
    const whole = this.tokenizer.textOf(id);
    if (whole && !this.mayHoldBytes) return whole;
    this.mayHoldBytes = !whole;
    this.utf8 ??= new TextDecoder("utf-8", { ignoreBOM: true });
    return this.utf8.decode(this.tokenizer.bytesOf(id), { stream: true });
  }
}
