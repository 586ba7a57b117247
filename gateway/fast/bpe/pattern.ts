// Turns a tokenizer's Oniguruma pattern into JavaScript's, if it keeps to the syntax that both read alike.

/** A part of a pattern that matches one character. */
export interface CharClass {
  readonly native: string;
  readonly ours: string;
}

export interface Pattern {
  readonly source: string;
  /** The two patterns split a text alike if each of these reads each of its characters alike. */
  readonly classes: readonly CharClass[];
}

/** The only case-blind group known. Others can hold letters that one character folds to, as ß does to ss. */
const ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const STRUCTURE = /^(?:\((?:\?[:!=])?|[)|])/;
/** Oniguruma reads a second quantifier, as in `{2}?` and `++`, in ways of its own. */
const QUANTIFIER = /^(?:[?*+]|\{\d+(?:,\d+)?\})(?![?*+{])/;
const CHARACTER = /^(?:\\p\{\w+\}|\\[rnsS]|\\[!-/:-@[-`{-~]|[^\\])/u;
const SPACES: Readonly<Record<string, string>> = { "\\s": "\\p{White_Space}", "\\S": "\\P{White_Space}" };

function character(native: string): string {
  if (native.startsWith("\\p")) return native.length > "\\p{Lu}".length ? native.replace("{", "{Script=") : native;
  if (/^\\[a-z]/i.test(native)) return SPACES[native] ?? native;
  return `\\u{${native.codePointAt(native.startsWith("\\") ? 1 : 0)?.toString(16)}}`;
}

/** The class with which the text starts. */
function firstClass(text: string): CharClass | null {
  if (/^[.^$?*+{}\]]/.test(text)) return null;
  let [native, ours, depth] = ["", "", 0];
  do {
    const rest = text.slice(native.length);
    const syntax = rest.match(depth > 0 ? /^(?:\[\^?|\]|&&|-)/ : /^\[\^?/)?.[0];
    const part = syntax ?? rest.match(CHARACTER)?.[0];
    if (part === undefined) return null;
    if (syntax) depth += Number(syntax.startsWith("[")) - Number(syntax === "]");
    native += part;
    ours += syntax ?? character(part);
  } while (depth > 0);
  // JavaScript intersects single operands only.
  return { native, ours: ours.includes("&&") ? `[[${ours.slice(1, -1).replace("&&", "]&&[")}]]` : ours };
}

export function translatePattern(native: string): Pattern | null {
  const classes: CharClass[] = [];
  const anyCase = (letter: string): string => {
    const ours = `[${letter}${letter.toUpperCase()}${letter === "s" ? "ſ" : ""}]`;
    classes.push({ native: `(?i:${letter})`, ours });
    return ours;
  };
  let source = "";
  for (let rest = native; rest; ) {
    const syntax = rest.match(STRUCTURE)?.[0] ?? rest.match(QUANTIFIER)?.[0];
    if (rest.startsWith(ENDINGS)) {
      source += `(?:${ENDINGS.slice("(?i:".length).replace(/[a-z]/g, anyCase)}`;
      rest = rest.slice(ENDINGS.length);
    } else if (syntax) {
      // The two differ on a repeated group that can match nothing, and a `?` after `(` opens a group of another kind.
      if (/^(?:\)[*+{]|\(\?[^:!=])/.test(rest)) return null;
      source += syntax;
      rest = rest.slice(syntax.length);
    } else {
      const found = firstClass(rest);
      if (!found) return null;
      classes.push(found);
      source += found.ours;
      rest = rest.slice(found.native.length);
    }
  }
  try {
    new RegExp(source, "v");
  } catch {
    return null;
  }
  return { source, classes };
}
