// Byte-level BPE in JavaScript. The native tokenizer tracks offsets and crosses threads, which costs far more than
// the merging does. This takes the same steps in the same order, and gives up wherever it could differ.
import { setImmediate } from "node:timers/promises";
import type { Tokenizer as NativeTokenizer } from "tokenizers";
import { anyOf, type Encoder } from "../../model/tokenizer.js";
import { byteLevelAlphabet } from "../../model/tokenizer-file.js";
import { MAX_WORD_BYTES, Merges } from "./merges.js";
import { type Settings, settingsSchema } from "./settings.js";
import { Cutter, Splitter } from "./splitter.js";
import { IdList, WordCache } from "./word-cache.js";

/** Work is counted in characters of known words. This much takes about two milliseconds, and then the event loop turns. */
const WORK_PER_TURN = 16_384;
const WORK_PER_PIECE = 32;
const WORK_PER_TRIAL = 1024;
const COMPOSED_CHARS = 4096;
const MAX_WORD_CHARS = MAX_WORD_BYTES / 3;
const UTF8 = new TextEncoder();
const ASCII = /[\0-\x7f]/g;
const NOT_ASCII = /[^\0-\x7f]/g;

const SELF_CHECK = [
  "def f(x_1, *args):\r\n\t\treturn {'a': 1234567.89e-3}  # It's HTTPServer's, I'LL say\n\n\n    \n  pass  ",
  "naïve cafe\u0301 Ǆǅ 'ſ ½²٣ 日本語のテキスト、한국어 Привет мир ไทย हिन्दी 👩‍👩‍👧 \ufffd\ufeff\u00a0\u0085\u2028\u3000x",
  `</a>//\n/${"=".repeat(79)}\n${" ".repeat(40)}constructor __proto__ 0x00ff\x1b[0m\x7f`,
];

type Cutting =
  | { readonly kind: "added"; readonly cutter: Cutter; readonly ids: ReadonlyMap<string, number | null> }
  | { readonly kind: "split"; readonly cutter: Cutter };
/** Each step hands its pieces to the next. The last one splits words, and past it is only a word too long for us. */
type Step = Cutting | { readonly kind: "compose" } | { readonly kind: "vet" };

/** A text of which `step` has dealt with all before `at`. */
interface Piece {
  readonly text: string;
  readonly step: number;
  at: number;
  composed: string;
}

const pieceOf = (text: string, step: number): Piece => ({ text, step, at: 0, composed: "" });

interface Job {
  readonly ids: IdList;
  /** The last is worked on first. */
  readonly pieces: Piece[];
  work: number;
}

export class FastBpe implements Encoder {
  private readonly steps: readonly Step[];
  private readonly merges: Merges;
  private readonly cache = new WordCache();
  private readonly wordBytes = new Uint8Array(MAX_WORD_BYTES);
  /** Each byte's character, if a word that is in the vocabulary is taken whole. */
  private readonly alphabet: readonly string[] | null;
  private readonly addedIds: ReadonlySet<number | null>;

  private constructor(
    private readonly native: NativeTokenizer,
    private readonly splitter: Splitter,
    { added_tokens: added, normalizer, model }: Settings,
  ) {
    const finding = (normalized: boolean): Step[] => {
      const tokens = added.filter((token) => token.normalized === normalized);
      // Null for a token whose match depends on its neighbours.
      const ids = new Map(
        tokens.map(({ content, single_word, lstrip, rstrip }) => [
          content,
          single_word || lstrip || rstrip ? null : native.tokenToId(content),
        ]),
      );
      return ids.size > 0 ? [{ kind: "added", cutter: new Cutter(anyOf([...ids.keys()])), ids }] : [];
    };
    const splits = splitter.cutters.map((cutter): Step => ({ kind: "split", cutter }));
    const composing: Step[] = normalizer?.type === "NFC" ? [{ kind: "compose" }] : [];
    this.steps = [...finding(false), ...composing, ...finding(true), { kind: "vet" }, ...splits];
    this.merges = new Merges(model);
    this.alphabet = model.ignore_merges ? [...byteLevelAlphabet().keys()] : null;
    this.addedIds = new Set(added.map(({ content }) => native.tokenToId(content)));
  }

  /** Null unless the tokenizer is of a known kind, and gives the native ids for a sample. */
  static async load(json: unknown, native: NativeTokenizer): Promise<FastBpe | null> {
    const { data: settings } = settingsSchema.safeParse(json);
    const splitter = settings && Splitter.from(settings.pre_tokenizer);
    if (!splitter) return null;
    const added = settings.added_tokens.map(({ content }) => content);
    if (added.some((content) => content !== content.normalize()) || new Set(added).size < added.length) return null;
    const fast = new FastBpe(native, splitter, settings);
    const pieces = Array.from({ length: 500 }, (_, at) => native.idToToken(at * 251) ?? "");
    const spelled = pieces.join("").replaceAll("Ġ", " ");
    const samples = [...SELF_CHECK, spelled, ...added.slice(0, 32).map((content) => `a ${content}${content} b`)];
    const verdicts = await Promise.all(
      samples.map(async (text) => {
        const ids = await fast.encode(text);
        return ids && ids.join() === (await native.encode(text, null, { addSpecialTokens: false })).getIds().join();
      }),
    );
    return verdicts.includes(true) && !verdicts.includes(false) ? fast : null;
  }

  /** The native tokenizer's ids for well-formed text, or null if they are in doubt. */
  async encode(text: string): Promise<Uint32Array | null> {
    const job: Job = { ids: new IdList((text.length >> 1) + 16), pieces: [pieceOf(text, 0)], work: 0 };
    for (let piece = job.pieces.pop(); piece; piece = job.pieces.pop()) {
      const step = this.steps[piece.step];
      let isSure: boolean;
      if (!step) isSure = await this.longWord(piece.text, job);
      else if (step.kind === "compose") isSure = this.compose(piece, job);
      else if (step.kind === "vet") isSure = this.vet(piece, job);
      else if (piece.step === this.steps.length - 1) isSure = this.words(step.cutter, piece, job);
      else isSure = this.cut(step, piece, job);
      if (!isSure) return null;
      job.work += WORK_PER_PIECE;
      if (job.work < WORK_PER_TURN) continue;
      job.work = 0;
      await setImmediate();
    }
    return job.ids.toArray();
  }

  private cut(step: Cutting, piece: Piece, job: Job): boolean {
    const { text, at } = piece;
    if (at === text.length) return true;
    piece.at = step.cutter.endOf(text, at);
    const part = text.slice(at, piece.at);
    const id = step.kind === "added" ? step.ids.get(part) : undefined;
    if (!part || id === null) return false;
    job.pieces.push(piece);
    if (id === undefined) job.pieces.push(pieceOf(part, piece.step + 1));
    else job.ids.append([id], 0, 1);
    job.work += part.length >> 4;
    return true;
  }

  private compose(piece: Piece, job: Job): boolean {
    const { text, at } = piece;
    // Nothing composes with what is before an ASCII character, or moves past one.
    ASCII.lastIndex = at + COMPOSED_CHARS;
    piece.at = ASCII.test(text) ? ASCII.lastIndex - 1 : text.length;
    let part = text.slice(at, piece.at);
    job.work += part.length >> 2;
    // What is composed in our Unicode is so in the native tokenizer's, which is older. It must do the rest itself.
    if (part.normalize() !== part) {
      const normalizer = this.native.getNormalizer();
      if (!normalizer || part.length > 2 * COMPOSED_CHARS) return false;
      part = normalizer.normalizeString(part);
      job.work += 8 * part.length;
    }
    piece.composed += part;
    job.pieces.push(piece.at < text.length ? piece : pieceOf(piece.composed, piece.step + 1));
    return true;
  }

  /** Sees that the splitter can be trusted with each character. */
  private vet(piece: Piece, job: Job): boolean {
    const { text } = piece;
    NOT_ASCII.lastIndex = piece.at;
    while (job.work < WORK_PER_TURN && NOT_ASCII.test(text)) {
      const code = text.codePointAt(NOT_ASCII.lastIndex - 1) ?? 0;
      if (code > 0xffff) NOT_ASCII.lastIndex++;
      job.work += this.splitter.trusts(code) ? 1 : WORK_PER_TRIAL;
      if (!this.splitter.readsAlike(code)) return false;
      piece.at = NOT_ASCII.lastIndex;
    }
    job.pieces.push(job.work < WORK_PER_TURN ? pieceOf(text, piece.step + 1) : piece);
    return true;
  }

  private words(cutter: Cutter, piece: Piece, job: Job): boolean {
    const { text } = piece;
    while (piece.at < text.length) {
      const start = piece.at;
      const end = cutter.endOf(text, start);
      if (end === start) return false;
      piece.at = end;
      job.work += end - start;
      const isLong = end - start > MAX_WORD_CHARS;
      if (!isLong && !this.cache.appendTo(job.ids, text, start, end) && !this.newWord(text.slice(start, end), job))
        return false;
      if (!isLong && job.work < WORK_PER_TURN) continue;
      job.pieces.push(piece);
      if (isLong) job.pieces.push(pieceOf(text.slice(start, end), this.steps.length));
      break;
    }
    return true;
  }

  private newWord(word: string, job: Job): boolean {
    const { merges, wordBytes, alphabet } = this;
    const { written: length } = UTF8.encodeInto(word, wordBytes);
    let whole: number | null = null;
    if (alphabet) {
      let spelled = "";
      for (let at = 0; at < length; at++) spelled += alphabet[wordBytes[at] ?? 0];
      whole = this.native.tokenToId(spelled);
      if (this.addedIds.has(whole)) return false;
    }
    if (whole !== null) merges.ids[0] = whole;
    const count = whole === null ? merges.merge(wordBytes, length) : 1;
    if (count === 0) return false;
    this.cache.remember(word, merges.ids, count);
    job.ids.append(merges.ids, 0, count);
    job.work += WORK_PER_PIECE + 4 * length + ((length * length) >> 4);
    return true;
  }

  /** The native tokenizer merges a long word off the event loop, provided that it leaves it whole. */
  private async longWord(word: string, job: Job): Promise<boolean> {
    const encoding = await this.native.encode(word, null, { addSpecialTokens: false });
    const ids = encoding.getIds();
    if (ids.length === 0 || encoding.tokenToWord(ids.length - 1) !== 0) return false;
    job.ids.append(ids, 0, ids.length);
    return true;
  }
}
