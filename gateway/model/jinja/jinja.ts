// Jinja as `transformers` runs it. The library only parses: its interpreter follows JavaScript in how values print,
// compare and scope, and so gets most real templates wrong. What is not supported is an error that names it.
import { Scope } from "./expressions.js";
import { makeDict } from "./members.js";
import { str, strftime } from "./printing.js";
import { compileText } from "./statements.js";
import { parseTemplate } from "./syntax.js";
import { asIndex, asText, fromJson, fromJsonObject, Namespace, taking } from "./values.js";

export interface Variables {
  /** What came from outside. `shield` is applied to all of its strings. */
  readonly given: Readonly<Record<string, unknown>>;
  readonly shield: (text: string) => string;
  /** These win over `given`. */
  readonly own: Readonly<Record<string, unknown>>;
  readonly now: Date;
}

export type Render = (variables: Variables) => string;

/** The limit of Jinja's sandbox. */
const LONGEST_RANGE = 100_000;

const range = taking(["start", "stop", "step"], (...args) => {
  const [start = 0, stop = 0, step = 1] = (args.length === 1 ? [0n, ...args] : args).map(asIndex);
  const length = Math.ceil((stop - start) / step);
  if (step === 0 || length > LONGEST_RANGE) throw new Error(`a range cannot have over ${LONGEST_RANGE} items`);
  return Array.from({ length }, (_, at) => BigInt(start + at * step));
});

const GLOBALS = new Scope();
GLOBALS.own
  .set("range", range)
  .set("dict", makeDict)
  .set("namespace", (args, keywords) => new Namespace(makeDict(args, keywords)))
  .set("raise_exception", ([message = ""]) => {
    throw new Error(str(message));
  });

export function compileJinja(source: string): Render {
  const text = compileText(parseTemplate(source));
  return ({ given, shield, own, now }) => {
    const scope = new Scope(GLOBALS);
    for (const [name, value] of fromJsonObject(given, shield)) if (!GLOBALS.own.has(name)) scope.own.set(name, value);
    for (const [name, value] of Object.entries(own)) scope.own.set(name, fromJson(value, String));
    scope.own.set("strftime_now", ([format = null]) => strftime(now, asText(format)));
    return text(scope);
  };
}
