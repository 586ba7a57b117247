// Finds the formulas among a reply's words, each of them whole.
import { FUNCTION_WORD, type Reading, settled } from "./context.js";
import { CLOSING, OPENING, RELATIONS, SCALES } from "./parser.js";
import { isSymbol, type Token, tokensOf } from "./tokens.js";
import type { Mention } from "./wording.js";

export interface Formula extends Mention {
  readonly tokens: readonly Token[];
}

/** The parts between a formula's outermost relations, and those relations. */
export interface Sides {
  readonly sides: readonly (readonly Token[])[];
  readonly signs: string;
}

const ITEM_NUMBER = /(?<=^[ #*]{0,9})\d{1,2}(?=[.)] +\S)/gm;
const OPERATORS = ["+", "-", "*", "/", "^", "_", "±", ...RELATIONS];

/** How many words from `at` on belong to the formula before them: a scale, or a unit that an operator follows. */
function unitLength(tokens: readonly Token[], at: number): number {
  const [previous, word] = [tokens[at - 1], tokens[at]];
  const isJoined = isSymbol(previous, ["/"]) || (isSymbol(previous, ["-"]) && !previous?.isSpaced && !word?.isSpaced);
  if (isJoined || SCALES.has(word?.text.toLowerCase() ?? "")) return 1;
  const ahead = tokens.slice(at, at + 5);
  const length = ahead.findIndex(
    ({ kind, text }) => kind !== "word" || (FUNCTION_WORD.test(text) && !/^(?:of|per|in)$/.test(text)),
  );
  const [operator, operand] = [ahead[length], tokens[at + length + 1]];
  const isSign = operator?.text === "-" && operator.isSpaced && !operand?.isSpaced;
  return isSymbol(operator, [...OPERATORS, "}"]) && !isSign ? length : 0;
}

function* runsIn(tokens: readonly Token[], reading: Reading): Generator<Token[]> {
  let run: Token[] = [];
  for (let at = 0; at < tokens.length; at++) {
    const [previous, token, next] = [tokens[at - 1], tokens[at] as Token, tokens[at + 1]];
    const units = token.kind === "word" && run.length > 0 ? unitLength(tokens, at) : 0;
    const isLoneMinus = isSymbol(token, ["-"]) && token.isSpaced && next?.isSpaced && token.end - token.start === 1;
    // As in "72 - a good month" and "72 (2 × 36)".
    const isDash = isLoneMinus && run.length > 0 && next?.kind === "word" && tokens[at + 2]?.kind === "word";
    const isAside =
      token.text === "(" && token.isSpaced && (previous?.kind === "number" || isSymbol(previous, ["%", "}"]));
    if (units > 0) {
      run.push(...tokens.slice(at, at + units));
      at += units - 1;
    } else if (token.kind === "word" || token.kind === "break" || (isDash && !token.isBoxed)) {
      yield run;
      run = [];
    } else if (isAside && reading === "number" && !token.isBoxed) {
      yield run;
      run = [token];
    } else {
      // The word is an operand, as in "total - 1".
      if (isLoneMinus && run.length === 0 && previous?.kind === "word" && !FUNCTION_WORD.test(previous.text))
        run.push(previous);
      run.push(token);
    }
  }
  yield run;
}

export function sidesOf(tokens: readonly Token[]): Sides {
  const sides: Token[][] = [[]];
  let [signs, depth] = ["", 0];
  for (const token of tokens) {
    depth += Number(isSymbol(token, OPENING)) - Number(isSymbol(token, CLOSING));
    if (depth === 0 && isSymbol(token, RELATIONS)) {
      signs += token.text;
      sides.push([]);
    } else sides.at(-1)?.push(token);
  }
  return { sides, signs };
}

function shapeOf(tokens: readonly Token[], reading: Reading): Mention["shape"] {
  const { sides, signs } = sidesOf(tokens);
  const [label = [], value = label] = sides;
  const isNamed = signs === "=" && label.length < 2 && label[0]?.kind !== "number";
  const isArithmetic = reading === "number" && value.slice(1).some((token) => isSymbol(token, ["+", "-", "*"]));
  if (isArithmetic || tokens[0]?.text === "\\pmod") return "working";
  return isNamed ? "named" : signs === "" ? "value" : "working";
}

export function formulasIn(text: string, reading: Reading): Formula[] {
  const itemNumbers = new Set(Array.from(text.matchAll(ITEM_NUMBER), ({ index }) => index));
  const unnumbered = tokensOf(text).filter(({ start }) => itemNumbers.size < 2 || !itemNumbers.has(start));
  // In a box even a stray sign counts, so that none is passed over.
  const counts = ({ kind, text, isBoxed }: Token): boolean =>
    isBoxed || kind === "number" || /^[π∞∅]$/.test(text) || (kind === "name" && reading === "algebra");
  return [...runsIn(settled(unnumbered, reading), reading)].flatMap((tokens) => {
    const [first, last] = [tokens[0], tokens.at(-1)];
    // What ends in "=" leads up to a box, or to words.
    if (!first || !last || isSymbol(last, ["=", "≈", "∈"]) || !tokens.some(counts)) return [];
    return { start: first.start, end: last.end, tokens, shape: shapeOf(tokens, reading) };
  });
}
