// Reads what Python's str() writes for plain data and NumPy arrays, which is how pandas saves them in a CSV file.
import { stringEnd } from "../json.js";
import { exactInteger } from "./json-value.js";

const MAX_DEPTH = 64;
const WORDS: Readonly<Record<string, unknown>> = { True: true, False: false, None: null, nan: null };
const ESCAPES: Readonly<Record<string, string>> = { n: "\n", r: "\r", t: "\t", "\\": "\\", "'": "'", '"': '"' };

function unescaped(body: string): string {
  return body.replace(/\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|.)/gs, (whole, code: string) => {
    const char = code.length > 1 ? String.fromCodePoint(Number.parseInt(code.slice(1), 16)) : ESCAPES[code];
    if (char === undefined) throw new SyntaxError(`unknown escape ${whole}`);
    return char;
  });
}

class PythonReader {
  private at = 0;

  constructor(private readonly text: string) {}

  whole(): unknown {
    const value = this.value(0);
    this.need(/$/y);
    return value;
  }

  private take(token: RegExp): string | undefined {
    while (/\s/.test(this.text.charAt(this.at))) this.at++;
    token.lastIndex = this.at;
    const taken = token.exec(this.text)?.[0];
    this.at += taken?.length ?? 0;
    return taken;
  }

  private need(token: RegExp): string {
    const taken = this.take(token);
    if (taken !== undefined) return taken;
    if (this.text.startsWith("...", this.at)) throw new SyntaxError("it was cut short with ... when it was saved");
    throw new SyntaxError(`unexpected ${this.at < this.text.length ? "text" : "end"} at character ${this.at + 1}`);
  }

  private value(depth: number): unknown {
    if (depth > MAX_DEPTH) throw new SyntaxError(`it nests deeper than ${MAX_DEPTH} levels`);
    const inner = (): unknown => this.value(depth + 1);
    if (this.take(/\[/y)) return this.items(/]/y, inner);
    if (this.take(/\(/y)) return this.items(/\)/y, inner);
    if (this.take(/\{/y)) return Object.fromEntries(this.items(/}/y, () => this.entry(inner)));
    if (this.take(/(?:array|np\.\w+)\(/y)) {
      const wrapped = inner();
      this.need(/(?:,\s*dtype=[^()]+)?\)/y);
      return wrapped;
    }
    if (this.take(/u?(?=['"])/y) !== undefined) return this.string();
    const token = this.need(/(?:True|False|None|nan|-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)(?=[\s,:)\]}]|$)/y);
    if (token in WORDS) return WORDS[token];
    return /^-?\d+$/.test(token) ? exactInteger(token) : Number(token);
  }

  /** NumPy writes no commas. */
  private items<T>(close: RegExp, item: () => T): T[] {
    const items: T[] = [];
    while (!this.take(close)) {
      items.push(item());
      this.take(/,/y);
    }
    return items;
  }

  private entry(inner: () => unknown): [string, unknown] {
    const key = String(inner());
    this.need(/:/y);
    return [key, inner()];
  }

  private string(): string {
    const [start, end] = [this.at, stringEnd(this.text, this.at)];
    if (end < 0) throw new SyntaxError(`the quote at character ${start + 1} is never closed`);
    this.at = end;
    this.need(/(?<!['"])|(?!['"])/y);
    return unescaped(this.text.slice(start + 1, end - 1));
  }
}

/** Throws for anything else. No code is run. */
export const parsePythonValue = (text: string): unknown => new PythonReader(text).whole();
