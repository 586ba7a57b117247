import { Tokenizer as NativeTokenizer, type PreTokenizer } from "tokenizers";
import { type CharClass, translatePattern } from "./pattern.js";
import type { PreTokenizerStep } from "./settings.js";

/** What the byte-level step splits by, where it splits at all. */
const GPT2_PATTERN = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;
const [UNTRIED, ALIKE, DIFFERENT] = [0, 1, 2];

/** Whether JavaScript and the native tokenizer read this character alike. */
type Trial = (char: string) => boolean;

function nativeStep(step: object): PreTokenizer | null {
  const json = { pre_tokenizer: step, model: { type: "BPE", vocab: {}, merges: [] } };
  return NativeTokenizer.fromString(JSON.stringify(json)).getPreTokenizer();
}

function classTrial({ native, ours }: CharClass): Trial {
  const remover = nativeStep({ type: "Split", pattern: { Regex: native }, behavior: "Removed", invert: false });
  const pattern = new RegExp(ours, "v");
  return (char) => remover?.preTokenizeString(char).length === Number(!pattern.test(char));
}

function digitTrial(): Trial {
  const digits = nativeStep({ type: "Digits", individual_digits: true });
  return (char) => digits?.preTokenizeString(`a${char}`).length === 1 + Number(/\p{N}/u.test(char));
}

/** Cuts text into a pattern's matches, and what lies between them. */
export class Cutter {
  private readonly here: RegExp;
  private readonly onward: RegExp;

  constructor(source: string) {
    this.here = new RegExp(source, "vy");
    this.onward = new RegExp(source, "vg");
  }

  /** Where the piece that starts here ends. It is `start` if the pattern matches the empty text there. */
  endOf(text: string, start: number): number {
    this.here.lastIndex = start;
    if (this.here.test(text)) return this.here.lastIndex;
    this.onward.lastIndex = start;
    return this.onward.exec(text)?.index ?? text.length;
  }
}

/**
 * The tokenizer's way to split text into words. The two regular expression engines follow different versions of
 * Unicode, so each character is tried on both when it is first met.
 */
export class Splitter {
  private readonly verdicts = new Uint8Array(0x110000);

  private constructor(
    /** Each cuts the pieces of the one before. */
    readonly cutters: readonly Cutter[],
    private readonly trials: readonly Trial[],
  ) {}

  static from(steps: readonly PreTokenizerStep[]): Splitter | null {
    const cutters: Cutter[] = [];
    const trials = new Map<string, Trial>();
    for (const step of steps) {
      if (step.type === "Digits") {
        cutters.push(new Cutter(step.individual_digits ? "\\p{N}" : "\\p{N}+"));
        trials.set(step.type, digitTrial());
      } else if (step.type === "Split" || step.use_regex) {
        const pattern = translatePattern(step.type === "Split" ? step.pattern.Regex : GPT2_PATTERN);
        if (!pattern) return null;
        cutters.push(new Cutter(pattern.source));
        for (const each of pattern.classes) if (!trials.has(each.native)) trials.set(each.native, classTrial(each));
      }
    }
    const splitter = new Splitter(cutters, [...trials.values()]);
    const ascii = Array.from({ length: 128 }, (_, code) => code);
    return cutters.length > 0 && ascii.every((code) => splitter.readsAlike(code)) ? splitter : null;
  }

  /** True if `readsAlike` has already said yes. */
  trusts(codePoint: number): boolean {
    return this.verdicts[codePoint] === ALIKE;
  }

  readsAlike(codePoint: number): boolean {
    if (this.verdicts[codePoint] === UNTRIED) {
      const char = String.fromCodePoint(codePoint);
      this.verdicts[codePoint] = this.trials.every((trial) => trial(char)) ? ALIKE : DIFFERENT;
    }
    return this.trusts(codePoint);
  }
}
