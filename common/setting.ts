// What a setting is, and the kinds of value that settings take. Each is a flag (--max-turns) and a recipe key (max_turns).
import { z } from "zod";
import { MAX_TIMEOUT_S } from "./async.js";
import { tryParseJson } from "./json.js";

export interface Setting<T = unknown> {
  readonly schema: z.ZodType<T>;
  /** The placeholder in the help. A setting with none is a switch. */
  readonly value: string | null;
  readonly help: string;
  /** The flag can be repeated, and the key takes a list. */
  readonly list?: boolean;
  /**
   * In a recipe, it is relative to the recipe's folder: always, when it exists there, or when it names a YAML or JSON
   * file. "module" is "if-present" for the file in `[NAME=]FILE[:FUNCTION]`.
   */
  readonly path?: "always" | "if-present" | "if-yaml" | "module";
  /** Its heading in a long help. */
  readonly topic?: string;
  /** Most people need it, so a long help shows it first. */
  readonly essential?: boolean;
  /**
   * A sandbox's setting is among the conditions that tell runs apart, a kind's only while that kind is used. "never" is
   * for one that cannot change a reward, and "always" for those that stored runs' ids cover whatever their kind.
   */
  readonly condition?: "never" | "always";
}

export type Settings = Readonly<Record<string, Setting>>;
export type ValuesOf<Some> = { readonly [Key in keyof Some]: Some[Key] extends Setting<infer T> ? T : never };

type More = Pick<Setting, "list" | "path" | "essential" | "condition">;

export function setting<T>(schema: z.ZodType<T>, value: string | null, help: string, more: More = {}): Setting<T> {
  return { schema, value, help, ...more };
}

/** A flag with no value, which is off unless it is given. */
export const toggle = (help: string, more?: More): Setting<boolean> =>
  setting(z.boolean().default(false), null, help, more);

/** A flag that can be repeated. */
export const repeated = (item: z.ZodType<string>, value: string, help: string, more?: More): Setting<string[]> =>
  setting(listOf(item), value, help, { ...more, list: true });

/** Puts settings under one heading of the help. */
export const topic = <Some extends Settings>(heading: string, settings: Some): Some =>
  Object.fromEntries(
    Object.entries(settings).map(([key, each]) => [key, { ...each, topic: heading }]),
  ) as Settings as Some;

export const flagOf = (key: string): string => (key.length === 1 ? `-${key}` : `--${key.replaceAll("_", "-")}`);

/** Its value when nothing sets it, unless that is none, a list or an object. */
export function defaultOf({ schema, list }: Setting): string | number | boolean | undefined {
  const value = schema.safeParse(undefined).data;
  return list || typeof value === "object" ? undefined : (value as string | number | boolean | undefined);
}

/** Flags arrive as text, and people quote numbers in YAML. */
export const numeric = (schema: z.ZodType<number>): z.ZodType<number> =>
  z.preprocess(
    (value) =>
      typeof value === "string" && value.trim() !== "" && !Number.isNaN(Number(value)) ? Number(value) : value,
    schema,
  );
export const listOf = (schema: z.ZodType<string>): z.ZodType<string[]> =>
  z.preprocess((value) => (Array.isArray(value) ? value : [value]), z.array(schema)).default([]);

export const text = z.preprocess(
  (value) => (typeof value === "number" ? String(value) : value),
  z.string().min(1, "must not be empty"),
);
export const count = numeric(z.int().positive());
export const smallCount = numeric(z.int().positive().max(10_000));
export const seconds = numeric(z.number().positive().max(MAX_TIMEOUT_S));
export const jsonObject = z.preprocess(
  (value) => (typeof value === "string" ? (tryParseJson(value) ?? value) : value),
  z.record(z.string(), z.unknown(), "must be a JSON object"),
);
