import { isUtf8 } from "node:buffer";
import { Tokenizer as NativeTokenizer } from "tokenizers";
import { randomId } from "../../common/digest.js";
import { InputError, messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { byteLevelAlphabet, type TokenizerJson } from "./tokenizer-file.js";

/** A quicker way to the native tokenizer's ids. It gives null for a text about which it is in doubt. */
export interface Encoder {
  encode(text: string): Promise<Uint32Array | null>;
}

/** `json` is what `native` read. Null leaves this tokenizer to the native library alone. */
export type LoadEncoder = (json: unknown, native: NativeTokenizer) => Promise<Encoder | null>;

const MARKUP = /^(<.+>|\[.+\])$/s;
const NO_BYTES = new Uint8Array();
/** Encoding takes hundreds of bytes of memory for each character, so text longer than this is sized up first. */
const SLICE_CHARS = 256 * 1024;
/** More than a cut can add, by splitting a word or a mark. */
const SLICE_SLACK_TOKENS = 128;

/** A pattern that matches the longest of these texts. */
export function anyOf(spellings: readonly string[]): string {
  const longestFirst = spellings.toSorted((a, b) => b.length - a.length);
  return longestFirst.map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|") || "(?!)";
}

function pieceDecoder({ decoder }: TokenizerJson): (piece: string) => Uint8Array {
  const types = (decoder.decoders ?? [decoder]).map(({ type }) => type);
  if (types.includes("ByteLevel")) {
    const alphabet = byteLevelAlphabet();
    return (piece) => Uint8Array.from([...piece].flatMap((char) => alphabet.get(char) ?? [...Buffer.from(char)]));
  }
  if (types.includes("ByteFallback") || types.includes("Metaspace"))
    return (piece) =>
      /^<0x[0-9A-F]{2}>$/.test(piece) ? Buffer.from(piece.slice(3, 5), "hex") : Buffer.from(piece.replaceAll("▁", " "));
  throw new InputError(
    `--model: the tokenizer's decoder (${types.join(", ")}) is neither byte-level nor SentencePiece`,
  );
}

/**
 * The model's tokenizer, able to tell a control token that the template wrote from one that a message only spells.
 *
 * The native tokenizer knows each control token under a secret alias. `encode` swaps spellings for aliases, except
 * those that `shield` has split with a secret mark, which it joins again and so encodes as ordinary text.
 */
export class Tokenizer {
  readonly encoder: Promise<Encoder | null> | undefined;
  /** Marks text so that `encode` reads no control token in it, wherever a template puts it. */
  readonly shield: (text: string) => string;
  private readonly native: NativeTokenizer;
  private readonly decodePiece: (piece: string) => Uint8Array;
  private readonly mark = `shield${randomId()}`;
  private readonly aliases = new Map<string, string>();
  private readonly addedIds = new Map<string, number>();
  private readonly addedSpellings = new Map<number, string>();
  /** The native tokenizer numbers aliases afresh. */
  private readonly trueIds = new Map<number, number>();
  /** 1 at each added token's id, native or true. */
  private readonly concernsAdded: Uint8Array;
  /** By id. They are filled as ids come. */
  private readonly bytes: (Uint8Array | undefined)[];
  private readonly texts: (string | undefined)[];
  private readonly controlToken: RegExp;

  constructor(json: TokenizerJson, loadEncoder?: LoadEncoder) {
    const secret = randomId();
    const renamed = json.added_tokens.map((token) => {
      this.addedIds.set(token.content, token.id);
      this.addedSpellings.set(token.id, token.content);
      if (!token.special && !MARKUP.test(token.content)) return token;
      const alias = `<${secret}:${token.id}>`;
      this.aliases.set(token.content, alias);
      return { ...token, content: alias };
    });
    this.decodePiece = pieceDecoder(json);
    // Saved tokenizers often carry a training run's truncation, which would cut prompts silently.
    const plain = { ...json, added_tokens: renamed, truncation: null, padding: null };
    try {
      this.native = NativeTokenizer.fromString(JSON.stringify(plain));
    } catch (error) {
      throw new InputError(`--model: tokenizer.json cannot be loaded: ${messageOf(error)}`);
    }
    for (const { id, content } of renamed) this.trueIds.set(this.native.tokenToId(content) ?? id, id);
    const concerned = [...this.trueIds.keys(), ...this.addedSpellings.keys()];
    this.concernsAdded = new Uint8Array(concerned.reduce((highest, id) => Math.max(highest, id), 0) + 1);
    for (const id of concerned) this.concernsAdded[id] = 1;
    const size = Math.max(this.native.getVocabSize(true), this.concernsAdded.length);
    [this.bytes, this.texts] = [new Array(size), new Array(size)];
    this.encoder = loadEncoder?.(plain, this.native);
    this.controlToken = new RegExp(anyOf([...this.aliases.keys()]), "gu");
    this.shield = this.shieldOf([...this.aliases.keys()]);
  }

  /** The id of an added token, such as `<think>`, if the model has one with this spelling. */
  addedId(spelling: string): number | undefined {
    return this.addedIds.get(spelling);
  }

  isAdded(id: number): boolean {
    return this.addedSpellings.has(id);
  }

  isControl(id: number): boolean {
    return this.aliases.has(this.addedSpellings.get(id) ?? "");
  }

  has(id: number): boolean {
    return this.bytesOf(id).length > 0;
  }

  /** A `shield` against only these control tokens. */
  shieldOf(spellings: readonly string[]): (text: string) => string {
    const start = new RegExp(`(?=${anyOf(spellings)}).`, "gsu");
    return (text) => text.replace(start, `$&${this.mark}`);
  }

  /** Lets the event loop turn, and adds no BOS: templates write their own. */
  async encode(text: string): Promise<Uint32Array> {
    let written = 0;
    const aliased = text.replace(this.controlToken, (spelling) => {
      written++;
      return this.aliases.get(spelling) ?? spelling;
    });
    const input = aliased.replaceAll(this.mark, "").toWellFormed();
    const ids =
      (await (await this.encoder)?.encode(input)) ??
      Uint32Array.from((await this.native.encode(input, null, { addSpecialTokens: false })).getIds());
    const found = this.restoreIds(ids);
    if (found !== written)
      throw new ApiError(
        "invalid_request",
        "a message holds text that this tokenizer can only encode as a special token",
      );
    return ids;
  }

  /** Gives aliases their true ids, and counts the control tokens. */
  private restoreIds(ids: Uint32Array): number {
    let controls = 0;
    for (let at = 0; at < ids.length; at++) {
      const id = ids[at] ?? 0;
      if (id >= this.concernsAdded.length || !this.concernsAdded[id]) continue;
      const trueId = this.trueIds.get(id) ?? id;
      ids[at] = trueId;
      if (this.isControl(trueId)) controls++;
    }
    return controls;
  }

  /** An estimate of long text's length in tokens, if it is surely over the limit. It reads no further than it must. */
  async estimateIfOver(text: string, limit: number): Promise<number | null> {
    let counted = 0;
    for (let end = SLICE_CHARS; end < text.length; end += SLICE_CHARS) {
      counted += (await this.encode(text.slice(end - SLICE_CHARS, end))).length - SLICE_SLACK_TOKENS;
      if (counted > limit) return Math.round((counted * text.length) / end);
    }
    return null;
  }

  /** Empty for an id past the vocabulary, which a model with padded embeddings can sample. */
  bytesOf(id: number): Uint8Array {
    let bytes = this.bytes[id];
    if (!bytes) {
      const added = this.addedSpellings.get(id);
      const piece = this.trueIds.has(id) ? null : this.native.idToToken(id);
      if (added !== undefined) bytes = Buffer.from(added);
      else if (piece !== null) bytes = this.decodePiece(piece);
      else return NO_BYTES;
      this.bytes[id] = bytes;
    }
    return bytes;
  }

  /** Empty unless the token's bytes are whole characters. */
  textOf(id: number): string {
    let text = this.texts[id];
    if (text === undefined) {
      const bytes = this.bytesOf(id);
      text = isUtf8(bytes) ? Buffer.from(bytes).toString() : "";
      if (bytes.length > 0) this.texts[id] = text;
    }
    return text;
  }

  decode(ids: Uint32Array | readonly number[]): string {
    let text = "";
    for (const id of ids) {
      const whole = this.textOf(id);
      if (!whole) return Buffer.concat(Array.from(ids, (each) => this.bytesOf(each))).toString();
      text += whole;
    }
    return text;
  }
}
