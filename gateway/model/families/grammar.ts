// A family's fields, in the form that the parser uses.
import { CallReader } from "./call-reader.js";
import { Pattern } from "./pattern.js";
import { type CallField, hasOpener, type Spec, type TextField } from "./spec.js";

export interface Delimiter {
  readonly pattern: Pattern;
  /** Unset in a closer, and in a marker that carries nothing. */
  readonly opens?: Region;
  readonly isForCalls?: boolean;
}

interface Bounds {
  readonly opener: Pattern;
  readonly closers: readonly Delimiter[];
  readonly atStart: boolean;
}

export interface TextRegion extends Bounds {
  readonly type: "text" | "reasoning";
  readonly isVerbatim: boolean;
  readonly join: string;
}

export interface CallRegion extends Bounds {
  readonly type: "call";
  readonly reader: CallReader;
}

export type Region = TextRegion | CallRegion;

export interface Grammar {
  /** What is looked for outside any field. */
  readonly openers: readonly Delimiter[];
  readonly reasoning: readonly TextRegion[];
  readonly markers: readonly string[];
  /** The markers that only the start of a call has. */
  readonly callMarkers: readonly string[];
  /** The markers that close text which has no opener. */
  readonly endings: readonly string[];
  /** All text has an opener, so what stands between fields is a message's header. */
  readonly hasHeaders: boolean;
  readonly looksBack: boolean;
  readonly startsWithNewline: boolean;
  readonly isSingleCall: boolean;
  readonly required: ReadonlyMap<Region["type"], string>;
}

/** Whitespace beside a marker is the parser's to drop, unless the field keeps all of its own. */
function boundsOf(field: TextField | CallField, isVerbatim = false): Bounds {
  const close = field.close ?? field.close_pattern;
  return {
    opener: new Pattern(field.open ?? field.open_pattern ?? [], !isVerbatim),
    closers: close ? [{ pattern: new Pattern(close, !isVerbatim) }] : [],
    atStart: field.at_start ?? false,
  };
}

function textRegion(type: TextRegion["type"], field: TextField): TextRegion {
  const isVerbatim = field.content_args.strip === false;
  return { type, isVerbatim, join: field.join ?? "\n", ...boundsOf(field, isVerbatim) };
}

/** Such an opener waits for the closer, to tell whether the prompt opened reasoning. */
const WAITS_FOR_CLOSER = /\(\?=(?:\[\\s\\S\]|\.)\*\?<\/([\w:]+)>\)$/;

/** The prompt's own end tells the same at once, so the reasoning can stream, and is still reasoning if it is cut. */
function streaming(field: TextField): TextField {
  const tag = field.open_pattern?.match(WAITS_FOR_CLOSER)?.[1];
  return tag ? { ...field, open: [`<${tag}>`], at_start: true } : field;
}

const markersOf = ({ opener, closers }: Bounds): string[] =>
  [opener, ...closers.map(({ pattern }) => pattern)].flatMap(({ markers }) => markers);

export function grammarOf({ fields, starts_with_newline = false, single_call = false }: Spec): Grammar {
  const { content = [], tool_calls: callFields = [] } = fields;
  const reasoningFields = [fields.reasoning_content, fields.reasoning, fields.thinking].flatMap((each) => each ?? []);
  const reasoning = reasoningFields.map((field) => textRegion("reasoning", streaming(field)));
  const texts = [...reasoning, ...content.filter(hasOpener).map((field) => textRegion("text", field))];
  const calls = callFields.map(
    (field): CallRegion => ({ type: "call", reader: new CallReader(field), ...boundsOf(field) }),
  );
  const leftover = content.filter((field) => !hasOpener(field));
  const endings = leftover.flatMap((field) => boundsOf(field).closers);

  const openers: Delimiter[] = [
    ...[...texts, ...calls].map((opens) => ({ pattern: opens.opener, opens, isForCalls: opens.type === "call" })),
    ...callFields.flatMap(({ ignore }) => (ignore ? [{ pattern: new Pattern(ignore), isForCalls: true }] : [])),
    ...endings,
  ];
  const patterns = openers.flatMap((each) => [each, ...(each.opens?.closers ?? [])]).map(({ pattern }) => pattern);
  const textMarkers = texts.flatMap(markersOf);
  const named = [
    ["reasoning", "reasoning", reasoningFields],
    ["text", "content", content],
    ["call", "tool call", callFields],
  ] as const;
  return {
    openers,
    reasoning,
    markers: [...new Set([...patterns, ...calls.map(({ reader }) => reader)].flatMap(({ markers }) => markers))],
    callMarkers: calls.flatMap(({ opener }) => opener.markers).filter((marker) => !textMarkers.includes(marker)),
    endings: endings.flatMap(({ pattern }) => pattern.markers),
    hasHeaders: content.length > 0 && leftover.length === 0,
    looksBack: patterns.some(({ looksBack }) => looksBack),
    startsWithNewline: starts_with_newline,
    isSingleCall: single_call,
    required: new Map(
      named.flatMap(([type, name, all]) => (all.some((each) => each.optional === false) ? [[type, name]] : [])),
    ),
  };
}
