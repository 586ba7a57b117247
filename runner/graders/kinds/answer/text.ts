// A reply's answer as text.
import { guessesIn } from "./guesses.js";
import type { Mark } from "./marks.js";
import { DOUBT, HEDGE, isFiller, type Mention, SENTENCE_END, wordsIn } from "./wording.js";

const FONTS = ["text", "textbf", "textit", "mathrm", "mathbf", "mbox"].map((font) => [`\\${font}{`, "}"] as const);
const WRAPPERS = [
  ...["***", "**", "*", "`", '"', "$$", "$"].map((mark) => [mark, mark] as const),
  ["“", "”"],
  ["\\(", "\\)"],
  ["\\[", "\\]"],
  ["<b>", "</b>"],
  ...FONTS,
] as const;
const MAX_WRAPPERS = 8;

const unstopped = (text: string): string => text.trim().replace(/(?<=[^.])\.$/, "");

/** Without extra spaces, a last full stop, or the quotes and emphasis around it all. */
export function plainText(text: string): string {
  let plain = unstopped(text.normalize("NFC").replace(/\s+/g, " "));
  for (let round = 0; round < MAX_WRAPPERS; round++) {
    for (const [open, close] of WRAPPERS) {
      const inner = plain.slice(open.length, -close.length);
      if (plain === open + inner + close && inner.trim() && !inner.includes(close)) plain = unstopped(inner);
    }
  }
  return plain;
}

/** Takes off the end of markup that began before the text did, as in `**Answer: Paris**`. */
function withoutClosers(text: string, lineBefore: string): string {
  const open: string[] = [];
  for (const [mark] of lineBefore.matchAll(/\*\*|\*(?! )|(?<=\S)\*|__|(?<!\w)_|[`"{}]|\$\$?|\\[[\]()]/g)) {
    if (open.at(-1) === mark) open.pop();
    else open.push(mark.replace("{", "}").replace("[", "]").replace("(", ")"));
  }
  return open.reduce(
    (rest, mark) => (unstopped(rest).endsWith(mark) ? unstopped(rest).slice(0, -mark.length) : rest),
    text,
  );
}

interface TextMention extends Mention {
  /** The likeliest first. */
  readonly spellings: readonly string[];
}

/** A mark with another inside only leads up to that one, unless it offers something else first. */
function offeredBefore(reply: string, mark: Mark, next: Mark): string {
  const held = reply.slice(mark.start, next.at);
  const end = held.search(new RegExp(`${SENTENCE_END.source}|,? (?:or|and) `));
  if (end > 0) return held.slice(0, end);
  const isTwin = reply.startsWith(reply.slice(mark.at, mark.start), next.at) && !isFiller(wordsIn(held));
  return isTwin ? held.slice(0, 200).replace(/(?:\W|\bthe\b|\bfinal\b)+$/i, "") : "";
}

function mentionsOf(reply: string, mark: Mark, next: Mark | undefined): TextMention[] {
  const { start, form } = mark;
  if (next && next.at < mark.end) {
    const text = offeredBefore(reply, mark, next);
    return text ? [{ start, end: start + text.length, shape: "value", spellings: [text] }] : [];
  }
  const held = reply.slice(start, mark.end);
  if (form === "marked") return [{ start, end: mark.end, shape: "value", spellings: [held] }];
  const lineBefore =
    reply
      .slice(Math.max(0, mark.at - 200), start)
      .split("\n")
      .at(-1) ?? "";
  const cut = held.search(new RegExp(`(?<=\\w\\w[*"]{0,2})(?:${SENTENCE_END.source})|,? (?:because|since) `));
  const remark = cut < 0 ? "" : wordsIn(held.slice(cut));
  const isRemark = /^(?:i hope|hope|this|that|it|let me|because|since) /.test(remark) && !DOUBT.test(remark);
  const spellings = [held, ...(isRemark ? [held.slice(0, cut)] : [])].map((text) => withoutClosers(text, lineBefore));
  return [{ start, end: mark.end, shape: "value", spellings }];
}

/** The ways to read the one answer that a reply gives. There are none if it gives several. */
export function textAnswer(reply: string, marks: readonly Mark[]): readonly string[] {
  const last = marks.at(-1);
  if (!last) return [reply];
  // "Or Rome." after an answer is a second one.
  const afterwards = reply.slice(last.end, last.end + 200).replace(/^[^\p{L}]*(?:\/answer>[^\p{L}]*)?/u, "");
  if (HEDGE.test(wordsIn(afterwards).split(" ", 1)[0] ?? "")) return [];
  const mentions = marks.flatMap((mark, at) => mentionsOf(reply, mark, marks[at + 1]));
  const isSame = (a: TextMention, b: TextMention): boolean =>
    a.spellings.some((text) => b.spellings.some((other) => plainText(text) === plainText(other)));
  const [guess, rival] = guessesIn({ reply, marks, mentions, isSame, unmarked: (places) => places.at(-1) });
  return guess && !rival ? guess.spellings : [];
}
