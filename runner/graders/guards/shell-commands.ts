// Reads the plain start of a shell script: simple commands, with pipes, && and ||. It stops at anything else.

export interface Word {
  /** As it is written. */
  readonly source: string;
  /** Null if the shell would expand it. */
  readonly text: string | null;
  /** Where it ends in the script. */
  readonly end: number;
}

export interface SimpleCommand {
  readonly words: Word[];
  /** Those of its `$(...)`. */
  readonly inner: Statement[];
  /** Some of its output goes elsewhere. */
  isRedirected: boolean;
  /** How it is joined to the command before it. */
  readonly joint: "" | "|" | "&&" | "||";
}

export type Statement = SimpleCommand[];

export interface Script {
  readonly statements: Statement[];
  /** Nothing follows them. */
  readonly isWhole: boolean;
}

const BLANK = /(?:[ \t]|\\\n)*(?:#.*)?/y;
const REDIRECTION = /(?:\d?>&[12]|(?:\d|&)?>>?|<(?![<(&]))/y;
const JOINT = /&&|\|\||\|(?!&)/y;
const LITERAL = /'([^']*)'|\\(.)|([^\s'"\\$`;&|<>()*?[{~]+)/sy;
const QUOTED_LITERAL = /\\(["\\$`])|([^"$`\\]+|\\)/y;
const EXPANSION = /\$\{[^}`(]*\}|\$(?![('{])|[*?[{~]/y;
const KEYWORD = /^(if|then|elif|else|for|while|until|case|select|function|coproc|\{|\[\[)$/;
const MAX_DEPTH = 8;

class Reader {
  private at = 0;

  constructor(private readonly source: string) {}

  /** Reads to the end of the text, or of a `$(`. */
  script(depth: number): Script {
    const statements: Statement[] = [];
    for (;;) {
      while (this.take(BLANK) && this.take(/[\n;]/y));
      if (depth > 0 ? this.take(/\)/y) : this.at === this.source.length) return { statements, isWhole: true };
      const isCondition = this.take(/if\s/y);
      const statement = depth < MAX_DEPTH ? this.statement(depth) : null;
      if (statement) statements.push(statement);
      if (!statement || isCondition) return { statements, isWhole: false };
    }
  }

  private take(pattern: RegExp): RegExpExecArray | null {
    pattern.lastIndex = this.at;
    const match = pattern.exec(this.source);
    if (match) this.at = pattern.lastIndex;
    return match;
  }

  private statement(depth: number): Statement | null {
    const statement: Statement = [];
    for (let joint: string | undefined = ""; joint !== undefined; joint = this.take(JOINT)?.[0]) {
      while (this.take(BLANK) && this.take(/\n/y));
      const command = this.command(joint as SimpleCommand["joint"], depth);
      if (!command) return null;
      statement.push(command);
    }
    return this.take(/(?=[\n;)]|$)/y) && statement;
  }

  private command(joint: SimpleCommand["joint"], depth: number): SimpleCommand | null {
    const command: SimpleCommand = { words: [], inner: [], isRedirected: false, joint };
    while (this.take(BLANK)) {
      const redirection = this.take(REDIRECTION)?.[0];
      if (redirection?.includes(">&")) continue;
      this.take(BLANK);
      const word = this.word(command, depth);
      if (!word) return null;
      if (!word.source) break;
      if (!redirection) command.words.push(word);
      else command.isRedirected ||= redirection !== "<";
    }
    const [first] = command.words;
    return first && !KEYWORD.test(first.source) ? command : null;
  }

  private word({ inner }: SimpleCommand, depth: number): Word | null {
    const start = this.at;
    let [text, isLiteral, isQuoted] = ["", true, false];
    for (;;) {
      const literal = this.take(isQuoted ? QUOTED_LITERAL : LITERAL);
      if (literal) text += literal[1] ?? literal[2] ?? literal[3];
      else if (this.take(/"/y)) isQuoted = !isQuoted;
      else if (this.take(EXPANSION)) isLiteral = false;
      else if (this.take(/\$\((?!\()/y)) {
        const { statements, isWhole } = this.script(depth + 1);
        if (!isWhole) return null;
        inner.push(...statements);
        isLiteral = false;
      } else if (isQuoted) return null;
      else return { source: this.source.slice(start, this.at), text: isLiteral ? text : null, end: this.at };
    }
  }
}

export const readScript = (source: string): Script => new Reader(source).script(0);

export const isAssignment = ({ source }: Word): boolean => /^[A-Za-z_]\w*=/.test(source);

/** The variables that a command sets, and the program with its arguments, without `exec`, `env` and `timeout N`. */
export function invocationOf({ words }: SimpleCommand): { assignments: Word[]; program: Word[] } {
  const assignments: Word[] = [];
  const program = [...words];
  for (let first = program[0]; first; first = program[0]) {
    if (isAssignment(first)) assignments.push(first);
    else if (first.text === "timeout" && /^\d/.test(program[1]?.source ?? "")) program.shift();
    else if (!/^(exec|env|time)$/.test(first.source) || /^-/.test(program[1]?.source ?? "-")) break;
    program.shift();
  }
  return { assignments, program };
}
