// Text made safe for a terminal or a shell.
// Tasks, agents and models write much of what we print, and must not be able to drive the terminal.

/** Control characters, and those that end a line or reorder its text. */
const UNSAFE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

const hex = (char: string, digits: number): string => char.charCodeAt(0).toString(16).padStart(digits, "0");
const escaped = (char: string): string => (char <= "\xff" ? `\\x${hex(char, 2)}` : `\\u${hex(char, 4)}`);

export const printableLine = (text: string): string => text.replace(UNSAFE, escaped);

/** Keeps line breaks and tabs. */
export const printable = (text: string): string =>
  text.replace(UNSAFE, (char) => (char === "\n" || char === "\t" ? char : escaped(char)));

/** For lines of JSON, which leaves some of these as they are. Their values stay the same. */
export const printableJson = (json: string): string =>
  json.replace(UNSAFE, (char) => (char === "\n" ? char : `\\u${hex(char, 4)}`));

/** One word of shell text that stands for exactly this text. */
export const quoted = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;

// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's codes begin with one
export const withoutColour = (text: string): string => text.replace(/\x1b(?:\[[0-9;:?]*[A-Za-z]|\(B)|\x0f/g, "");
