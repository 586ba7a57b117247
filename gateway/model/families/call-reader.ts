import { isRecord, jsonField, jsonMembers, tryParseJson } from "../../../common/json.js";
import { type Content, contentOf } from "./contents.js";
import { objectOf, quoted, ValueEnd } from "./literals.js";
import { type Match, Pattern } from "./pattern.js";
import type { ParsedCall } from "./reading.js";
import { type CallField, PLACEHOLDER } from "./spec.js";
import { parametersOf } from "./value-types.js";

/** Gives the JSON text that a placeholder's first word stands for. */
type Scope = (name: string) => string | undefined;

const fieldOf = (json: string | undefined, key: string): string | undefined =>
  json?.startsWith("{") ? jsonField(json, key) : undefined;

const itemsOf = (json: string): string[] => Array.from(jsonMembers(json), ({ text }) => text);

function textOf(json: string | undefined): string | undefined {
  const value = json?.startsWith('"') ? tryParseJson(json) : undefined;
  return typeof value === "string" ? value : undefined;
}

/** A transform's shape as JSON text. What a placeholder lacks is left out. */
function fill(shape: unknown, scope: Scope): string | undefined {
  if (Array.isArray(shape)) return `[${shape.flatMap((each) => fill(each, scope) ?? []).join(", ")}]`;
  if (isRecord(shape))
    return objectOf(
      Object.entries(shape).flatMap(([key, each]) => {
        const json = fill(each, scope);
        return json === undefined ? [] : [[key, json] as const];
      }),
    );
  const [name, ...keys] = (typeof shape === "string" && shape.match(PLACEHOLDER)?.[1]?.split(".")) || [];
  return name ? keys.reduce(fieldOf, scope(name)) : JSON.stringify(shape);
}

const NAMED_OUTSIDE = { name: "{name}", arguments: "{content}", id: "{id}" };

/** Reads what stands between the delimiters of a `tool_calls` field. */
export class CallReader {
  readonly markers: readonly string[];
  private readonly content: Content;
  private readonly body: Pattern | undefined;

  constructor(private readonly field: CallField) {
    this.content = contentOf(field.content, field.content_args);
    this.body = field.body_pattern ? new Pattern(field.body_pattern) : undefined;
    this.markers = [...(this.content.markers ?? []), ...(this.body?.markers ?? [])];
  }

  /** Nothing but a tag ends a value, so one whose tag was forgotten takes in what follows. */
  get hasBareValues(): boolean {
    return this.field.content === "xml-inline";
  }

  endsInValue(body: string): boolean {
    return this.content.endsInValue?.(body) ?? false;
  }

  /** For a call with no closer. Undefined if its content does not show where it ends. */
  valueEnd(): ValueEnd | undefined {
    const { content, content_args: args } = this.field;
    if (this.body || args.string_delims || args.raw_strings) return undefined;
    if (content === "python-call-list" || args.python_literals) return new ValueEnd(`"'`);
    return content === "json" ? new ValueEnd('"') : undefined;
  }

  /** Null for a body that is not well formed. `captured` holds the named groups of its delimiters. */
  read(body: string, captured: Match["groups"], tools: readonly unknown[]): ParsedCall[] | null {
    const inner = this.body?.matchAt(body, 0);
    if (this.body && (!inner || body.slice(inner.end).trim())) return null;
    const groups = new Map(Object.entries({ ...captured, ...inner?.groups }));
    const shape = this.field.transform ?? (groups.has("name") ? NAMED_OUTSIDE : "{content}");
    const group: Scope = (name) => (groups.has(name) ? quoted(groups.get(name)?.trim() ?? "") : undefined);

    const head = fill(shape, (name) => (name === "content" ? undefined : group(name)));
    const schema = parametersOf(tools, textOf(fieldOf(fieldOf(head, "function") ?? head, "name")));
    const content = this.content.read(inner?.groups.content ?? body, schema, tools);
    if (content === null) return null;

    const calls = this.shaped(shape, content, group).map((json) => this.callIn(json));
    return calls.length > 0 && calls.every((call) => call !== null) ? calls : null;
  }

  private shaped(shape: unknown, content: string, group: Scope): (string | undefined)[] {
    const { transform_each, repeats, content: kind } = this.field;
    if (transform_each)
      return content.startsWith("[")
        ? itemsOf(content).map((item) => fill(shape, (name) => fieldOf(item, name) ?? group(name)))
        : [];
    const json = fill(shape, (name) => (name === "content" ? content : group(name)));
    return json?.startsWith("[") && (!repeats || kind === "python-call-list") ? itemsOf(json) : [json];
  }

  private callIn(json: string | undefined): ParsedCall | null {
    const call = (fieldOf(json, "name") === undefined && fieldOf(json, "function")) || json;
    const name = textOf(fieldOf(call, "name"));
    const keys = this.field.arguments_key ?? ["arguments"];
    const written = keys.map((key) => fieldOf(call, key)).find((each) => each?.startsWith("{"));
    const modelId = textOf(fieldOf(json, "id"));
    return name && written ? { name, arguments: written, ...(modelId && { modelId }) } : null;
  }
}
