// A template's syntax tree. The grammar is the library's; its tokens are adjusted where Python's Jinja reads otherwise.
import { parse, tokenize } from "@huggingface/jinja";
import { messageOf } from "../../../common/errors.js";

interface Token {
  readonly type: string;
  value: string;
  /** How many brackets are open. */
  depth?: number;
}

type Of<Type extends string, Fields = unknown> = { readonly type: Type } & Readonly<Fields>;
export type Name = Of<"Identifier", { value: string }>;
export type Call = Of<"CallExpression", { callee: Expression; args: Argument[] }>;
export type Binary = Of<"BinaryExpression", { operator: Token; left: Expression; right: Expression }>;
export type Member = Of<"MemberExpression", { object: Expression; property: Expression | Slice; computed: boolean }>;
type Slice = Of<"SliceExpression", { start?: Expression; stop?: Expression; step?: Expression }>;
type Keyword = Of<"KeywordArgumentExpression", { key: Name; value: Expression }>;
export type Parameter = Name | Keyword;
export type Argument =
  | Expression
  | Keyword
  | Of<"SpreadExpression", { argument: Expression }>
  | Of<"KeywordSpreadExpression", { argument: Expression }>;

export type Expression =
  | Name
  | Call
  | Binary
  | Member
  | Of<"StringLiteral", { value: string }>
  | Of<"IntegerLiteral" | "FloatLiteral", { value: number }>
  | Of<"ArrayLiteral" | "TupleLiteral", { value: Expression[] }>
  | Of<"ObjectLiteral", { value: Map<Expression, Expression> }>
  | Of<"UnaryExpression", { operator: Token; argument: Expression }>
  | Of<"FilterExpression", { operand: Expression; filter: Name | Call }>
  | Of<"SelectExpression", { lhs: Expression; test: Expression }>
  | Of<"Ternary", { condition: Expression; trueExpr: Expression; falseExpr: Expression }>;

export type For = Of<"For", { loopvar: Expression; iterable: Expression; body: Block; defaultBlock: Block }>;
export type Block = readonly Statement[];
export type Statement =
  | Expression
  | For
  | Of<"If", { test: Expression; body: Block; alternate: Block }>
  | Of<"Set", { assignee: Expression; value: Expression | null; body: Block }>
  | Of<"Macro", { name: Name; args: Parameter[]; body: Block }>
  | Of<"CallStatement", { call: Call; callerArgs: Parameter[] | null; body: Block }>
  | Of<"FilterStatement", { filter: Name | Call; body: Block }>
  | Of<"Break" | "Continue" | "Comment">;

const OPENS = /^Open(Paren|SquareBracket|CurlyBracket)$/;
const CLOSES = /^Close(Paren|SquareBracket|CurlyBracket)$/;
const isWord = (token: Token | undefined, ...words: string[]): boolean =>
  token?.type === "Identifier" && words.includes(token.value);

/** `lstrip_blocks` and `trim_blocks`. The library's own also change string literals, and text such as `-}`. */
function trimAroundTags(tokens: readonly Token[]): void {
  for (const [at, token] of tokens.entries()) {
    if (token.type !== "Text") continue;
    const line = token.value.lastIndexOf("\n") + 1;
    const isIndent = (line > 0 || at === 0) && token.value.slice(line).trim() === "";
    if (isIndent && /^(OpenStatement|Comment)$/.test(tokens[at + 1]?.type ?? ""))
      token.value = token.value.slice(0, line);
    if (/^(CloseStatement|Comment)$/.test(tokens[at - 1]?.type ?? "")) token.value = token.value.replace(/^\n/, "");
  }
}

/** Where the operand that starts here ends, with its attributes, subscripts and calls. */
function endOfOperand(tokens: readonly Token[], start: number): number {
  const depth = tokens[start - 1]?.depth ?? 0;
  const goesOn = (at: number): boolean =>
    (tokens[at - 1]?.depth ?? 0) > depth ||
    tokens[at - 1]?.type === "Dot" ||
    /^(Dot|OpenParen|OpenSquareBracket)$/.test(tokens[at]?.type ?? "");
  let end = start + 1;
  while (end < tokens.length && goesOn(end)) end++;
  return end;
}

/** The library's tests take no arguments, so `x is not sameas y` is read as a filter named `is not sameas`. */
function testsAsFilters(tokens: Token[]): void {
  for (let at = tokens.length - 1; at > 0; at--) {
    if (!isWord(tokens[at], "is") || tokens[at - 1]?.type === "Dot") continue;
    const next = at + (isWord(tokens[at + 1], "not") ? 3 : 2);
    const isBare =
      /Literal$|^Identifier$|^Open(Square|Curly)/.test(tokens[next]?.type ?? "") &&
      !isWord(tokens[next], "and", "or", "else", "if", "in", "not");
    if (isBare) {
      tokens.splice(endOfOperand(tokens, next), 0, { type: "CloseParen", value: ")" });
      tokens.splice(next, 0, { type: "OpenParen", value: "(" });
    }
    const words = tokens.slice(at, next).map(({ value }) => value);
    tokens.splice(at, words.length, { type: "Pipe", value: "|" }, { type: "Identifier", value: words.join(" ") });
  }
}

export function parseTemplate(source: string): Block {
  const tokens: Token[] = tokenize(
    source
      .replace(/\r\n?/g, "\n")
      // `generation` only marks text, in a scope of its own.
      .replace(/(\{%-?\s*)generation(?=\s*-?%\})/g, "$1filter string")
      .replace(/(\{%-?\s*)endgeneration(?=\s*-?%\})/g, "$1endfilter"),
  );
  let depth = 0;
  for (const token of tokens) {
    depth += Number(OPENS.test(token.type)) - Number(CLOSES.test(token.type));
    token.depth = depth;
  }
  trimAroundTags(tokens);
  testsAsFilters(tokens);
  try {
    return parse(tokens).body;
  } catch (error) {
    const at = lastRead(tokens);
    if (at >= tokens.length) throw new Error("it ends inside a tag or a block");
    const near = tokens.slice(Math.max(at - 5, 0), at + 2).map(({ value }) => value.trim().slice(0, 40));
    throw new Error(`unsupported or invalid Jinja near \`${near.join(" ")}\`: ${messageOf(error)}`);
  }
}

/** Where parsing fails, which the library's errors do not say. */
function lastRead(tokens: Token[]): number {
  let last = 0;
  const watched = new Proxy(tokens, {
    get(target, key): unknown {
      last = Number(String(key)) || last;
      return Reflect.get(target, key);
    },
  });
  try {
    parse(watched);
  } catch {
    // The caller has this error.
  }
  return last;
}
