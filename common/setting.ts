// What a setting is, and the kinds of value that settings take.
import { z } from "zod";
import { MAX_TIMEOUT_S } from "../runner/task/fields.js";
import { tryParseJson } from "./json.js";

export interface Setting<T = unknown> {
  readonly schema: z.ZodType<T>;
  /** The placeholder in the help. A setting with none is a switch. */
  readonly value: string | null;
  readonly help: string;
  /** The flag can be repeated, and the key takes a list. */
  readonly list?: boolean;
  /** In a recipe, it is relative to the recipe's folder: always, when it exists there, or when it names a YAML file. */
  readonly path?: "always" | "if-present" | "if-yaml";
}

export const setting = <T>(
  schema: z.ZodType<T>,
  value: string | null,
  help: string,
  more: Pick<Setting, "list" | "path"> = {},
): Setting<T> => ({
  schema,
  value,
  help,
  ...more,
});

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

export type ValuesOf<Settings> = {
  readonly [Key in keyof Settings]: Settings[Key] extends Setting<infer T> ? T : never;
};
