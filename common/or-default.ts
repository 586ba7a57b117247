import type { z } from "zod";

/** Null reads as a field that was left out, since tables and other languages write it for one. */
export const orDefault = <T, D>(schema: z.ZodType<T>, fallback: D): z.ZodType<NonNullable<T> | D> =>
  schema.nullish().transform((value) => value ?? fallback);
