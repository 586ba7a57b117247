// A reply's answer as the letter of an option.
import { guessesIn } from "./guesses.js";
import type { Mark } from "./marks.js";
import type { Place } from "./places.js";
import { plainText } from "./text.js";
import { isFiller, type Mention, wordsIn } from "./wording.js";

interface Option extends Mention {
  readonly letter: string;
}

const AROUND_CHARS = 40;
const LONE_LETTER = /(?<![\p{L}\d\\'’^])\p{L}(?![\p{L}\d'’])/gu;

/** Each is tried on the text before a letter, then @ in its place, then the text after it. */
const PART_OF_MORE =
  /@(?:[_.^][^\W_]|-(?![A-Z]\b)\w|[*$}]* ?[=+<>^](?![/|])|\()|(?:[^\W_][_.]|[=+] ?|\b[a-z]\()(?<!answer ?= ?)@/;
const DRESSED = /(?<!\([^)]*\w[^)]* )@[*}$]*[)\]]|\b(?:[Oo]ption|[Cc]hoice|[Ll]etter) [*$]*@/;
const BROUGHT_IN =
  /(?:\n|\b(?:is|be|it's|not|or|maybe|perhaps|possibly|probably|alternatively),? )(?:[\s*_$({]|\\(?:[a-z]+\{|\())*@/i;
const BEGINS_PHRASE =
  /@ (?!(?:or|and|because|since|as|is|but|if|maybe|perhaps|[Tt]he|[Aa]nswer|ANSWER|Final)\b)[\p{L}\d]{2}/u;

/** The letter of text that is only an option's letter, such as `D` or `\text{(D)}`. */
export const optionOf = (text: string): string | undefined =>
  /^(?:([A-Za-z])|\(([A-Za-z])\))$/.exec(plainText(text))?.slice(1).join("");

const saysNothing = (text: string): boolean =>
  text.length < AROUND_CHARS && !/\d/.test(text) && isFiller(wordsIn(text).replace(/^(?:to|through)$/, ""));

/** A letter names an option if it is dressed as one, is brought in as an answer, or is listed after another. */
function optionsIn(reply: string, marks: readonly Mark[], letters: RegExp): Option[] {
  const options: Option[] = [];
  for (const { 0: letter, index: start } of reply.matchAll(LONE_LETTER)) {
    const before = start < AROUND_CHARS ? `\n${reply.slice(0, start)}` : reply.slice(start - AROUND_CHARS, start);
    const around = [before, reply.slice(start + 1, start + AROUND_CHARS)]
      .map((text) => text.replaceAll("@", " "))
      .join("@");
    if (!letters.test(letter) || PART_OF_MORE.test(around)) continue;
    const gap = options.length > 0 ? reply.slice(options.at(-1)?.end, start) : undefined;
    // After "(D) " comes that option's own text.
    const isListed = gap !== undefined && gap !== ") " && saysNothing(gap);
    const isMarked = marks.some((mark) => mark.start <= start && saysNothing(reply.slice(mark.start, start)));
    const isWord = /[AIa]/.test(letter) && BEGINS_PHRASE.test(around);
    if (!DRESSED.test(around) && (isWord || !(isMarked || isListed || BROUGHT_IN.test(around)))) continue;
    options.push({ start, end: start + 1, shape: "value", letter });
  }
  return options;
}

/** With no mark: a letter that the reply ends by naming, or else the only one, if it opens the reply. */
function namedOption(places: readonly Place<Option>[]): Place<Option> | undefined {
  const [first, last] = [places[0], places.at(-1)];
  if (last && /\b(?:is|be|it's|choose|pick)(?: option| choice)?$/.test(last.before)) return last;
  const isOnly = places.every(({ mention }) => mention.letter === first?.mention.letter);
  return isOnly && first && isFiller(wordsIn(first.gap)) ? first : undefined;
}

/** The letter of the one option that a reply chooses. `letters` matches those that can name one. */
export function optionAnswer(reply: string, all: readonly Mark[], letters: RegExp): string | undefined {
  const isSame = (a: Option, b: Option): boolean => a.letter === b.letter;
  const mentions = optionsIn(reply, all, letters);
  // "The answer is 2.3 cm" gives the chosen option's value, and chooses no other.
  const isValue = ({ start, end }: Mark): boolean =>
    /^\W{0,3}\d/.test(reply.slice(start, end)) && !mentions.some((each) => each.start >= start && each.start < end);
  const marks = all.filter((mark, at) => at === 0 || !isValue(mark));
  const [guess, rival] = guessesIn({ reply, marks, mentions, isSame, unmarked: namedOption });
  if (!guess || rival) return undefined;
  const next = mentions.find(({ start }) => start > guess.start);
  // Options with their texts, a line each, are a list of guesses.
  const isList =
    next &&
    !isSame(guess, next) &&
    /^[).][^\n]*\n[-* (]*$/.test(reply.slice(guess.end, next.start)) &&
    /^[).]/.test(reply.slice(next.end));
  return isList ? undefined : guess.letter;
}
