import { digestOf } from "../../../common/digest.js";
import { jsonMembers } from "../../../common/json.js";
import type { ToolCall, ToolChoice } from "../../turn/types.js";
import { grammarOf, type TextRegion } from "./grammar.js";
import { ReplyParser } from "./parser.js";
import { Pattern } from "./pattern.js";
import type { ParsedCall, ParseOptions } from "./reading.js";
import type { Condition, Spec } from "./spec.js";

export type ForcedChoice = Exclude<ToolChoice, "auto" | "none">;

/** How a line of models writes reasoning and tool calls. Where a turn ends and the next begins is read from its template. */
export interface Family {
  readonly name: string;
  /** What the fingerprint knows it by. */
  readonly identity: string;
  readonly spec: Spec;
  /** The tokens that end a reply, besides those that the model's files name. */
  readonly stopTokens: readonly string[];
  /** Tokens that close a turn alike. If the model sampled one, the template's is not added after it. */
  readonly turnClosers: readonly string[] | undefined;
  /** The spellings that give a reply its structure. */
  readonly markers: readonly string[];
  /** Closes reasoning that a token limit cut short. */
  readonly reasoningClose: string;
  readonly readsCalls: boolean;
  matches(template: string): boolean;
  /** Whether a prompt that ends like this has opened reasoning. */
  opensReasoning(promptEnd: string): boolean;
  /** The start of a reply that leaves the model no choice but to call, if the family knows one. */
  readonly forcedOpening:
    | ((choice: ForcedChoice, template: string, promptEnd: string) => string | undefined)
    | undefined;
  /** For templates that print ids: one in the form that the model knows, for a call to which it gave none. */
  readonly promptCallId: ((call: ToolCall, callsBefore: number) => string) | undefined;
  /** Whether the template may be given this id, which the model wrote. */
  takesCallId(id: string): boolean;
  /** For templates that do not show calls: these calls as the model would write them. */
  readonly writeCalls: ((calls: readonly ParsedCall[]) => string) | undefined;
  parser(options: ParseOptions): ReplyParser;
}

const fill = (text: string, values: Readonly<Record<string, string>>): string =>
  text.replace(/\{(\w+)\}/g, (whole, key: string) => (Object.hasOwn(values, key) ? String(values[key]) : whole));

const names = (name: string): Record<string, string> => ({ name, json_name: JSON.stringify(name) });

const holds = ({ has = [], lacks = [] }: Condition, template: string): boolean =>
  has.every((text) => template.includes(text)) && !lacks.some((text) => template.includes(text));

/** Without the anchor that starts the reply's turn, only an opener at the very end is surely the template's. */
function isLeftOpen({ opener, closers }: TextRegion, anchor: Pattern, promptEnd: string): boolean {
  const opened = opener.last(promptEnd);
  if (!opened) return false;
  const isInTurn = (anchor.last(promptEnd)?.start ?? Number.POSITIVE_INFINITY) <= opened.start;
  const rest = promptEnd.slice(opened.end);
  return !rest.trim() || (isInTurn && !closers.some(({ pattern }) => pattern.search(rest)));
}

/** A JSON object's members as Python's keyword arguments. */
const keywords = (json: string): string =>
  Array.from(jsonMembers(json), ({ text }, at) =>
    at % 2 === 1 ? text : `${at ? ", " : ""}${text.slice(1, -1)}=`,
  ).join("");

export function compileFamily(name: string, spec: Spec, identity: string): Family {
  const grammar = grammarOf(spec);
  const { forced, call_ids: ids, written_calls: written } = spec;
  const anchor = new Pattern(spec.start_anchor ?? spec.start_anchor_pattern ?? []);
  const idPattern = new Pattern(ids?.pattern ?? []);
  const isId = (id: string): boolean => idPattern.matchAt(id, 0)?.end === id.length;
  return {
    name,
    identity,
    spec,
    stopTokens: spec.stop_tokens ?? grammar.endings,
    turnClosers: spec.turn_closers,
    markers: grammar.markers,
    reasoningClose: spec.reasoning_close ?? grammar.reasoning[0]?.closers[0]?.pattern.markers[0] ?? "",
    readsCalls: spec.fields.tool_calls !== undefined,
    matches: (template) => spec.detect?.some((condition) => holds(condition, template)) ?? false,
    opensReasoning: (promptEnd) => grammar.reasoning.some((region) => isLeftOpen(region, anchor, promptEnd)),
    forcedOpening:
      forced &&
      ((choice, template, promptEnd) => {
        const opening = forced.find((each) => holds(each, template) && promptEnd.endsWith(each.after ?? ""));
        return choice === "required" ? opening?.required : opening && fill(opening.named, names(choice.name));
      }),
    promptCallId:
      ids &&
      (({ id, name }, callsBefore) =>
        isId(id) ? id : fill(ids.otherwise, { name, index: String(callsBefore), digest: digestOf(id).slice(0, 9) })),
    takesCallId: (id) => !ids?.enforced || isId(id),
    writeCalls:
      written &&
      ((calls) => {
        const each = calls.map((call) =>
          fill(written.each, { ...names(call.name), arguments: call.arguments, keywords: keywords(call.arguments) }),
        );
        return fill(written.all, { calls: each.join(written.join) });
      }),
    parser: (options) => new ReplyParser(grammar, options),
  };
}
