// The kinds of content that a call can have. Each is read into JSON text, so that no number is rounded or respelled.
import { tryParseJson } from "../../../common/json.js";
import { endsInString, objectOf, PYTHON, pythonCalls, quoted, toJson } from "./literals.js";
import { type Match, markersIn, Pattern } from "./pattern.js";
import type { ContentArgs, ContentKind } from "./spec.js";
import { offeredBy, typing } from "./value-types.js";

export interface Content {
  readonly markers?: readonly string[];
  /** JSON text, or null if it is not well formed. `schema` types the values that are bare text. */
  read(text: string, schema?: unknown, tools?: readonly unknown[]): string | null;
  /** Whether a marker after this text would stand inside a value. */
  endsInValue?(text: string): boolean;
}

interface Pair {
  readonly key: string;
  readonly value: string;
  readonly parser: Content | undefined;
}

const stripped = (text: string, { strip = true }: ContentArgs): string => (strip ? text.trim() : text);

const valueParser = (given: ContentArgs["value_parser"]): Content | undefined =>
  given ? contentOf(given.name, given.args ?? {}) : undefined;

function objectFrom(pairs: readonly Pair[], args: ContentArgs, schema: unknown): string | null {
  const typed = typing(schema, new Map(pairs.map(({ key, value }) => [key, value])));
  const members: [string, string][] = [];
  for (const { key, value, parser } of pairs) {
    const json = parser ? parser.read(value) : quoted(value);
    if (json === null) return null;
    // Where the model itself says how to read each value, the schema does not overrule it.
    members.push([key, json.startsWith('"') && !args.value_parser_by ? typed(key, JSON.parse(json)) : json]);
  }
  if (!args.merge_duplicates) return objectOf(members);
  const merged = new Map<string, string[]>(members.map(([key]) => [key, []]));
  for (const [key, json] of members) merged.get(key)?.push(json);
  return objectOf(Array.from(merged, ([key, all]) => [key, all.length > 1 ? `[${all.join(", ")}]` : all.join("")]));
}

function tags(args: ContentArgs): Content {
  const tag = new Pattern(args.tag_pattern ?? []);
  const slip = args.slip_pattern ? new Pattern(args.slip_pattern) : undefined;
  const { group = "", parsers = {} } = args.value_parser_by ?? {};
  const chosen = new Map(Object.entries(parsers).map(([capture, parser]) => [capture, valueParser(parser)]));
  const otherwise = valueParser(args.value_parser);

  /** Null if the text ends inside a tag. */
  function tagsIn(text: string): Match[] | null {
    const matches: Match[] = [];
    for (let at = 0; ; ) {
      const found = tag.searchSoFar(text, at);
      if (found === null) return matches;
      const match = typeof found === "number" ? tag.matchAt(text, found) : found;
      if (!match) return null;
      matches.push(match);
      at = Math.max(match.end, at + 1);
    }
  }

  return {
    markers: tag.markers,
    endsInValue: (text) => tagsIn(text) === null,
    read(text, schema) {
      const matches = tagsIn(text);
      if (!matches) return null;
      const gaps = [...matches, { start: text.length }].map(({ start }, at) => text.slice(matches[at - 1]?.end, start));
      if (args.strict && gaps.some((gap) => gap.trim())) return null;
      const pairs = matches.map(({ groups: { key = "", value = "", [group]: capture = "" } }) => ({
        key: key.trim(),
        value,
        parser: chosen.get(capture) ?? otherwise,
      }));
      return pairs.some(({ value }) => slip?.search(value)) ? null : objectFrom(pairs, args, schema);
    },
  };
}

function lines(args: ContentArgs): Content {
  const { line_sep = "\n", kv_sep = ":" } = args;
  const parser = valueParser(args.value_parser);
  const pairIn = (line: string): Pair[] => {
    const [key = "", ...rest] = stripped(line, args).split(kv_sep);
    return rest.length > 0 ? [{ key: stripped(key, args), value: stripped(rest.join(kv_sep), args), parser }] : [];
  };
  return { read: (text, schema) => objectFrom(text.split(line_sep).flatMap(pairIn), args, schema) };
}

/** A spelling that JSON lacks, such as `+1` or `.5`, is put into JSON's. */
const numbers = (form: RegExp, respell: (text: string) => bigint | number) => (): Content => ({
  read(text) {
    const written = text.trim();
    if (!form.test(written)) return null;
    const json = tryParseJson(written) === undefined ? String(respell(written)) : written;
    return tryParseJson(json) === undefined ? null : json;
  },
});

const KINDS: Readonly<Record<ContentKind, (args: ContentArgs) => Content>> = {
  text: (args) => ({ read: (text) => quoted(stripped(text, args)) }),
  int: numbers(/^[+-]?\d+$/, BigInt),
  float: numbers(/^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i, Number),
  bool: (args) => ({ read: (text) => String(/^(true|1)$/i.test(stripped(text, args))) }),
  json: (args) => ({
    markers: args.string_delims?.flat().flatMap(markersIn) ?? [],
    read: (text) => toJson(text, args) ?? (args.allow_non_json ? quoted(stripped(text, args)) : null),
    endsInValue: (text) => endsInString(text, args),
  }),
  "xml-inline": tags,
  "kv-lines": lines,
  "python-call-list": ({ raw_strings = false }) => ({
    read: (text, _schema, tools = []) => pythonCalls(text, raw_strings ? offeredBy(tools) : undefined),
    endsInValue: (text) => (raw_strings ? !/\)\]?$/.test(text.trimEnd()) : endsInString(text, PYTHON)),
  }),
};

export const contentOf = (kind: ContentKind, args: ContentArgs): Content => KINDS[kind](args);
