import fc from "fast-check";
import { Tokenizer as Reference } from "tokenizers";
import { expect, test } from "vitest";
import { FastBpe } from "../../../gateway/fast/bpe/fast-bpe.js";
import { Tokenizer } from "../../../gateway/model/tokenizer.js";
import { canonical, tokenizerJson } from "../../support/model.js";

const text = fc
  .array(
    fc.oneof(
      fc.string({ unit: "grapheme" }),
      fc.constantFrom("<|im_end|>", "<think>", "<", "|>", "hello", "\n", " ", "\uFEFF", "$&"),
    ),
  )
  .map((parts) => parts.join(""));

const eitherEncoder = test.each([
  ["native", undefined],
  ["fast", FastBpe.load],
]);

eitherEncoder(
  "%s: a template's text gets the ids of the unmodified tokenizer, and shielded text gets those of plain text",
  async (_, load) => {
    const tokenizer = new Tokenizer(tokenizerJson(), load);
    const plain = Reference.fromString(JSON.stringify({ ...tokenizerJson(), added_tokens: [] }));
    const property = fc.asyncProperty(text, async (sample) => {
      expect([...(await tokenizer.encode(sample))]).toEqual(await canonical(sample));
      const shielded = await tokenizer.encode(tokenizer.shield(sample));
      expect([...shielded]).toEqual((await plain.encode(sample)).getIds());
      expect(tokenizer.decode(shielded)).toBe(sample);
    });
    await fc.assert(property, { seed: 1, numRuns: 300 });
  },
);

test("a SentencePiece tokenizer keeps its spaces, its byte fallback and the ids of tokens inside its vocabulary", async () => {
  const pieces = ["<unk>", "<|im_end|>", "▁", "a", "▁a", "<0xC3>", "<0xA9>", "<0x20>"];
  const added = (content, id, special) => ({
    id,
    content,
    special,
    single_word: false,
    lstrip: false,
    rstrip: special,
    normalized: false,
  });
  const json = {
    added_tokens: [added("<|im_end|>", 1, true), added("word", 8, false)],
    pre_tokenizer: { type: "Metaspace", replacement: "▁", prepend_scheme: "first", split: false },
    decoder: { type: "Sequence", decoders: [{ type: "ByteFallback" }, { type: "Fuse" }] },
    model: {
      type: "BPE",
      byte_fallback: true,
      vocab: Object.fromEntries(pieces.map((piece, id) => [piece, id])),
      merges: ["▁ a"],
    },
  };
  const sample = "a aé<|im_end|> aword a";
  const tokenizer = new Tokenizer(json, FastBpe.load);
  const ids = [...(await tokenizer.encode(sample))];
  expect(ids).toEqual((await Reference.fromString(JSON.stringify(json)).encode(sample)).getIds());
  expect(tokenizer.decode(ids)).toBe(" a aé<|im_end|>aword a");
});

eitherEncoder(
  "%s: half a surrogate pair is encoded, and an id past the vocabulary decodes to nothing",
  async (_, load) => {
    const tokenizer = new Tokenizer(tokenizerJson(), load);
    expect(tokenizer.decode([...(await tokenizer.encode("a\uD83D")), 99_999])).toBe("a\uFFFD");
  },
);

eitherEncoder("%s: fault 37: the event loop turns while a long text is encoded", async (_, load) => {
  const tokenizer = new Tokenizer(tokenizerJson(), load);
  let done = false;
  const encoding = tokenizer.encode("z".repeat(500_000)).finally(() => {
    done = true;
  });
  let turns = 0;
  for (; !done; turns++) await new Promise(setImmediate);
  expect([(await encoding).length, turns > 2]).toEqual([500_000, true]);
});
