import fc from "fast-check";
import { Tokenizer as Native } from "tokenizers";
import { expect, test } from "vitest";
import { FastBpe } from "../../../gateway/fast/bpe/fast-bpe.js";
import { IdList, WordCache } from "../../../gateway/fast/bpe/word-cache.js";
import { Tokenizer } from "../../../gateway/model/tokenizer.js";
import { byteLevelAlphabet } from "../../../gateway/model/tokenizer-file.js";
import { PATTERNS, trickyText } from "../../support/bpe.js";

const ALPHABET = [...byteLevelAlphabet().keys()];
const spell = (text) => [...Buffer.from(text)].map((byte) => ALPHABET[byte]);

/** Merges of neighbours in sample text, across words too, so that a wrong split gives wrong ids. */
function trainedModel() {
  const [pieces, merges] = [new Set(ALPHABET), []];
  const picks = fc.sample(fc.nat(), { seed: 2, numRuns: 997 });
  for (const text of fc.sample(trickyText(), { seed: 2, numRuns: 200 })) {
    const parts = spell(text).slice(0, 120);
    while (parts.length > 30) {
      const at = picks[merges.length % picks.length] % (parts.length - 1);
      merges.push(parts.slice(at, at + 2));
      parts.splice(at, 2, parts[at] + parts[at + 1]);
      pieces.add(parts[at]);
    }
  }
  pieces.add("hello");
  return { type: "BPE", vocab: Object.fromEntries([...pieces].map((piece, id) => [piece, id])), merges };
}
const MODEL = trainedModel();

const byteLevel = (use_regex) => ({ type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex });
const sequence = (...pretokenizers) => ({ type: "Sequence", pretokenizers });
const split = (Regex) => ({ type: "Split", pattern: { Regex }, behavior: "Isolated", invert: false });
const splitting = (...patterns) => ({ pre_tokenizer: sequence(...patterns.map(split), byteLevel(false)) });
const added = (content, at, flags = {}) => ({
  ...{ id: Object.keys(MODEL.vocab).length + at, content, special: content.startsWith("<|") },
  ...{ single_word: false, lstrip: false, rstrip: false, normalized: false, ...flags },
});
const ADDED = [
  added("<|im_end|>", 0),
  added("<think>", 1, { normalized: true }),
  added("zq", 2),
  added("zqzé", 3, { normalized: true }),
  added("zq<", 4),
];
const NFC = { normalizer: { type: "NFC" } };
const jsonOf = (changes) => ({
  ...{ added_tokens: ADDED, pre_tokenizer: byteLevel(true), decoder: byteLevel(true), ...changes },
  model: { ...MODEL, ...changes.model },
});

async function load(changes) {
  const json = jsonOf(changes);
  const native = Native.fromString(JSON.stringify(json));
  return { fast: await FastBpe.load(json, native), nativeIds: async (text) => (await native.encode(text)).getIds() };
}

test.each(
  Object.entries({
    "GPT-2": { model: { merges: MODEL.merges.map((pair) => pair.join(" ")) } },
    SmolLM2: { pre_tokenizer: sequence({ type: "Digits", individual_digits: true }, byteLevel(true)) },
    Qwen: { ...splitting(PATTERNS.qwen), ...NFC },
    "Llama 3": { ...splitting(PATTERNS.llama), model: { ignore_merges: true } },
    Tekken: splitting(PATTERNS.tekken),
    Kimi: splitting(PATTERNS.kimi),
    "several patterns that leave gaps": splitting(
      String.raw`\p{N}{1,3}`,
      "[一-龥぀-ゟ゠-ヿ]+",
      String.raw`[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_{|}~][A-Za-z]+| ?[\p{P}\p{S}]+[${"\r\n"}]*|\s+(?!\S)`,
    ),
  }),
)("the fast path gives the native ids when it splits as %s", async (_, changes) => {
  const { fast, nativeIds } = await load(changes);
  const texts = fc.sample(trickyText([...ADDED.map(({ content }) => content), "ze\u0301"]), { seed: 1, numRuns: 300 });
  const both = await Promise.all(texts.map(async (text) => [text, await fast.encode(text), await nativeIds(text)]));
  const taken = both.filter(([, ids]) => ids);
  for (const [text, ids, native] of taken) expect(ids.join(), JSON.stringify(text)).toBe(native.join());
  expect(taken.length).toBeGreaterThan(270);
});

test("long texts that are encoded at once, in turns, get the native ids", async () => {
  const { fast, nativeIds } = await load({ ...splitting(PATTERNS.qwen), ...NFC });
  const texts = ["cafe\u0301 日本 it's 12\n", "<think>a\u0323\u0301 😀😀"].map(
    (line) => `${line.repeat(4000)}${"=".repeat(900)} end`,
  );
  let turns = 0;
  const counting = setInterval(() => turns++);
  const encoded = await Promise.all(texts.map((text) => fast.encode(text)));
  clearInterval(counting);
  expect(turns).toBeGreaterThan(2);
  for (const [at, text] of texts.entries()) expect(encoded[at].join()).toBe((await nativeIds(text)).join());
});

test.each(
  Object.entries({
    "another normalizer": { normalizer: { type: "NFKC" } },
    dropout: { model: { dropout: 0.000001 } },
    "a prefix space": { pre_tokenizer: { ...byteLevel(true), add_prefix_space: true } },
    "no byte-level step": { pre_tokenizer: sequence(split(PATTERNS.qwen)) },
    "a split that removes": { pre_tokenizer: sequence({ ...split("q"), behavior: "Removed" }, byteLevel(true)) },
    ...Object.fromEntries(
      ["q{1,3}+", "q{2}?", "^q", "q$", "q.", "\\bq", "\\w", "(?i:ss)", "(?>q)", "(?:q?)+", "[[:alpha:]]"].map(
        (pattern) => [`the pattern ${pattern}`, splitting(pattern)],
      ),
    ),
  }),
)("a tokenizer with %s is left to the native library", async (_, changes) => {
  expect((await load(changes)).fast).toBeNull();
});

test("the fast path turns itself off if the native tokenizer disagrees with it", async () => {
  const other = Native.fromString(JSON.stringify(jsonOf({ model: { merges: MODEL.merges.toReversed() } })));
  expect(await FastBpe.load(jsonOf({}), other)).toBeNull();
});

test("only a text in doubt is left to the native library", async () => {
  const { "\u0101": _, ...vocab } = MODEL.vocab;
  const merges = [["h", "e"]];
  const changes = {
    added_tokens: [added("<|end|>", 0, { rstrip: true })],
    model: { vocab: { ...vocab, he: 1 }, merges },
  };
  const { fast, nativeIds } = await load(changes);
  expect(await fast.encode("a token that strips: <|end|> b")).toBeNull();
  expect(await fast.encode("a byte with no token: \x01")).toBeNull();
  expect([...(await fast.encode("hé"))]).toEqual(await nativeIds("hé"));
  expect(await (await load(splitting("(?=§)|q"))).fast.encode("an empty match: §")).toBeNull();
});

test("a letter that only the newer of the two Unicodes knows is split as the native library splits it", async () => {
  // Letters since Unicode 15, 16 and 17.
  const letters = ["\u{11f04}", "\u{10d4a}", "\u{10940}"];
  const vocab = { ...MODEL.vocab, að: Object.keys(MODEL.vocab).length };
  const changes = { added_tokens: [], model: { vocab, merges: [["a", "ð"]] } };
  const [tokenizer, { nativeIds }] = [new Tokenizer(jsonOf(changes), FastBpe.load), await load(changes)];
  expect(await tokenizer.encoder).not.toBeNull();
  for (const letter of letters)
    expect([...(await tokenizer.encode(`a${letter}`))]).toEqual(await nativeIds(`a${letter}`));
});

test("the cache of words never gives another word's ids, however often it fills", () => {
  const cache = new WordCache();
  const wordOf = (n) => `word${n.toString(36).padStart(4, "0")}`;
  for (let n = 0; n < 250_000; n++) cache.remember(wordOf(n), Int32Array.of(n), 1);
  const [list, known] = [new IdList(1), []];
  for (let n = 0; n < 250_000; n++) if (cache.appendTo(list, ` ${wordOf(n)} `, 1, 9)) known.push(n);
  expect(list.toArray().join()).toBe(known.join());
  expect([known.length > 10_000, known[0] > 100_000]).toEqual([true, true]);
});
