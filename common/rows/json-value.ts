// JSON as data tools write it.
import { stringEnd } from "../json.js";

/** A whole number that a double cannot hold stays text, so that no digit is lost. */
export const exactInteger = (digits: string): number | string =>
  Number.isSafeInteger(Number(digits)) ? Number(digits) : digits;

function respelled(token: string): string {
  if (token === "NaN") return "null";
  return token === "Infinity" ? "1e999" : JSON.stringify(exactInteger(token));
}

/** Like `JSON.parse`, but Python's NaN is null, its Infinity is read, and long integers follow `exactInteger`. */
export function parseJsonValue(text: string): unknown {
  const tokens = /"|NaN|Infinity|(?<![\d.eE+-])-?\d{16,}(?![\d.eE])/g;
  let strict = "";
  let copied = 0;
  for (let token = tokens.exec(text); token; token = tokens.exec(text)) {
    if (token[0] === '"') {
      tokens.lastIndex = stringEnd(text, token.index);
      if (tokens.lastIndex < 0) break;
    } else {
      strict += text.slice(copied, token.index) + respelled(token[0]);
      copied = tokens.lastIndex;
    }
  }
  return JSON.parse(strict + text.slice(copied));
}
