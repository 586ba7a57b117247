// Translates Python's regular expressions, each also into a form that can search text which is still arriving.

/** Stands after the text so far. Decoded text never holds a lone surrogate. */
export const MORE = "\udbfe";

const EDGE = String.raw`\u{dbfe}`;
const WORD = String.raw`\p{L}\p{M}\p{N}\p{Pc}`;
const BOUNDARY = `(?:(?<=[${WORD}])(?![${WORD}])|(?<![${WORD}])(?=[${WORD}]))`;
/** As they are written inside brackets. */
const SETS: Readonly<Record<string, string>> = { w: WORD, d: "\\p{Nd}", D: "\\P{Nd}", s: "\\s", S: "\\S" };
const CONTROLS: Readonly<Record<string, string>> = { a: "\x07", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

interface Piece {
  readonly whole: string;
  /** Matches as `whole` does, except that it takes `MORE`, and then succeeds, wherever further text could matter. */
  readonly partial: string;
  /** It matches one character. */
  readonly isSingle?: boolean;
  readonly literal?: string;
  readonly isOptionalSpace?: boolean;
}

export interface Translation extends Pick<Piece, "whole" | "partial"> {
  readonly flags: string;
  /** Each capturing group's name, or "". */
  readonly groups: readonly string[];
  /** The runs of plain characters in it. */
  readonly literals: readonly string[];
  readonly looksBack: boolean;
}

const escaped = (char: string): string => (/\w/.test(char) ? char : `\\u{${char.codePointAt(0)?.toString(16)}}`);
const single = (whole: string): Piece => ({ whole, partial: `(?:${whole}|${EDGE}|$)`, isSingle: true });
const plain = (char: string): Piece => ({ ...single(escaped(char)), literal: char });

class Translator {
  readonly groups: string[] = [];
  readonly literals: string[] = [];
  readonly flags: string;
  looksBack = false;
  private rest: string;

  constructor(source: string) {
    this.rest = source;
    this.flags = this.take(/^\(\?([imsu]+)\)/)?.[1] ?? "";
  }

  translate(dropsOuterSpace: boolean): Piece {
    const piece = this.branches(dropsOuterSpace);
    if (this.rest) throw new Error("a ) closes no group");
    return piece;
  }

  private take(start: RegExp): RegExpExecArray | null {
    const match = start.exec(this.rest);
    this.rest = this.rest.slice(match?.[0].length ?? 0);
    return match;
  }

  private branches(dropsOuterSpace = false): Piece {
    const branches: Piece[][] = [];
    do {
      const pieces: Piece[] = [];
      while (/^[^|)]/.test(this.rest)) pieces.push(this.repeated(this.atom()));
      this.literals.push(
        ...pieces
          .map(({ literal }) => literal ?? MORE)
          .join("")
          .split(MORE)
          .filter(Boolean),
      );
      const isKept = (piece: Piece): boolean => !(dropsOuterSpace && piece.isOptionalSpace);
      branches.push(pieces.slice(pieces.findIndex(isKept), pieces.findLastIndex(isKept) + 1));
    } while (this.take(/^\|/));
    const joined = (form: "whole" | "partial"): string =>
      `(?:${branches.map((pieces) => pieces.map((piece) => piece[form]).join("")).join("|")})`;
    return { whole: joined("whole"), partial: joined("partial") };
  }

  private repeated(piece: Piece): Piece {
    const [, count, mode] = this.take(/^([*+?]|\{(?:\d+|\d*,\d*)\})([?+]?)/) ?? [];
    if (!count) return piece;
    if (mode === "+") throw new Error(`the possessive ${count}+ is not supported`);
    const times = count.replace("{,", "{0,") + mode;
    const whole = `(?:${piece.whole})${times}`;
    // A loop over one character needs no choice at each step, so long text cannot exhaust the stack.
    const isTight = piece.isSingle && /^[*+]/.test(count);
    return {
      whole,
      partial: isTight ? `(?:${whole}${mode ? "" : `${EDGE}?`}|${EDGE}|$)` : `(?:${piece.partial})${times}`,
      isOptionalSpace: /^[*?]/.test(count) && (piece.whole === "[\\s]" || piece.literal === "\n"),
    };
  }

  private atom(): Piece {
    const isByLine = this.flags.includes("m");
    if (this.take(/^\(/)) return this.group();
    if (this.take(/^\[/)) return this.set();
    if (this.take(/^\./)) return single("[^]");
    if (this.take(/^\\A/)) return this.behind("^");
    if (this.take(/^\^/)) return this.behind(isByLine ? "(?<![^\\n])" : "^");
    if (this.take(/^\\[Zz]/)) return { whole: "$", partial: `${EDGE}?$` };
    if (this.take(/^\$/))
      return isByLine
        ? { whole: "(?![^\\n])", partial: `(?:${EDGE}|(?![^\\n]))` }
        : { whole: "(?=\\n?$)", partial: `\\n?${EDGE}?$` };
    const boundary = this.take(/^\\([bB])/)?.[1];
    if (boundary) {
      const { whole, partial } = this.behind(boundary === "b" ? BOUNDARY : `(?!${BOUNDARY})`);
      return { whole, partial: `(?:${EDGE}|${partial})` };
    }
    if (this.take(/^\\W/)) return single(`[^${WORD}]`);
    const number = this.take(/^\\([1-9])/)?.[1];
    if (number) return this.reference(Number(number));
    if (/^[*+?]/.test(this.rest)) throw new Error(`a ${this.rest[0]} has nothing to repeat`);
    const set = this.namedSet();
    return set ? single(`[${set}]`) : plain(this.character());
  }

  private behind(whole: string): Piece {
    this.looksBack = true;
    return { whole, partial: `(?:$|${whole})` };
  }

  /** Only the whole text can settle it. */
  private reference(number: number): Piece {
    return { whole: `(?:\\${number})`, partial: "[^]*" };
  }

  private group(): Piece {
    if (this.take(/^\?#[^)]*\)/)) return { whole: "", partial: "" };
    const referred = this.take(/^\?P=(\w+)\)/)?.[1];
    if (referred && !this.groups.includes(referred)) throw new Error(`no group is named ${referred}`);
    if (referred) return this.reference(this.groups.indexOf(referred) + 1);

    const [, name, kind, look] = this.take(/^\?(?:P?<(\w+)>|s?(:)|(<?[=!]))/) ?? [];
    if (this.rest.startsWith("?")) throw new Error(`the group (${this.rest.slice(0, 2)} is not supported`);
    if (!kind && !look) this.groups.push(name ?? "");
    const { whole, partial } = this.branches();
    if (!this.take(/^\)/)) throw new Error("a group is never closed");
    if (!look) return { whole: kind ? whole : `(${whole})`, partial };
    if (look.startsWith("<")) return this.behind(`(?${look}${whole})`);
    const [settled, open] = [`(?${look}${partial}(?!$))`, `(?=${partial})[^]*`];
    return { whole: `(?${look}${whole})`, partial: look === "=" ? `(?:${settled}|${open})` : `${settled}(?:${open})?` };
  }

  private set(): Piece {
    let members = this.take(/^\^/) ? "^" : "";
    do {
      if (this.rest.startsWith("[:")) throw new Error("a POSIX class is not supported");
      members +=
        this.namedSet() ?? escaped(this.character()) + (this.take(/^-(?!\])/) ? `-${escaped(this.character())}` : "");
    } while (!this.take(/^\]/));
    return single(`[${members}]`);
  }

  private namedSet(): string | undefined {
    return this.take(/^\\[pP]\{[\w=]+\}/)?.[0] ?? SETS[this.take(/^\\([wdDsS])/)?.[1] ?? ""];
  }

  private character(): string {
    const code = this.take(/^\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8})/)?.[1];
    if (code) return String.fromCodePoint(Number.parseInt(code.slice(1), 16));
    const [text, letter] = this.take(/^\\([a-zA-Z\d])/) ?? [];
    const char = letter ? CONTROLS[letter] : this.take(/^(?:\\|(?!\\))(.)/su)?.[1];
    if (char === undefined) throw new Error(text ? `${text} is not supported here` : "it ends too early");
    return char;
  }
}

/** A dot matches a newline, as in `transformers`. Throws an error that names what cannot be translated. */
export function translate(source: string, dropsOuterSpace = false): Translation {
  const translator = new Translator(source);
  const { whole, partial } = translator.translate(dropsOuterSpace);
  const { groups, literals, looksBack, flags } = translator;
  return { whole, partial, groups, literals, looksBack, flags: flags.includes("i") ? "iu" : "u" };
}
