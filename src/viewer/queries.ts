// What the page asks. The page imports only types from here.
import { z } from "zod";

const text = z.string().max(1000);
const decimal = z.coerce.number("must be a number");
const index = decimal.int().min(0);
const place = decimal.int().min(1);
const axis = z.enum(["step", "group"]);
const figure = z.enum([
  "ended",
  "scored",
  "reward",
  "outcomes",
  "signal",
  "setup",
  "model",
  "agent",
  "grading",
  "rows",
  "calls",
]);

/** A part of a run, or of all runs. */
const part = z.object({
  run: text.optional(),
  /** `from` and `to` are weight versions, or places on a chart's axis. */
  by: z.enum(["version", ...axis.options]).default("version"),
  from: text.optional(),
  to: text.optional(),
  /** A key of the tasks' metadata, and its value as JSON. `null` stands for the tasks that lack the key. */
  key: text.optional(),
  value: text.optional(),
  /** Keeps the episodes that this figure is taken over. */
  figure: figure.optional(),
});
const list = part.extend({
  q: text.optional(),
  min: decimal.optional(),
  max: decimal.optional(),
  order: z.enum(["asc", "desc"]).default("desc"),
  page: place.default(1),
});

export const QUERIES = {
  runs: z.object({}),
  run: z.object({ run: text, by: z.enum(["version", "group"]).optional() }),
  episodes: list.extend({
    group: text.optional(),
    task: text.optional(),
    outcome: text.optional(),
    has: z.enum(["branches", "malformed", "length", "overflow", "replaced"]).optional(),
    said: text.optional(),
    sort: z
      .enum(["started", "task", "outcome", "reward", "version", "turns", "rows", "tokens", "ms"])
      .default("started"),
  }),
  groups: list.extend({
    signal: z.enum(["mixed", "equal"]).optional(),
    sort: z.enum(["started", "task", "reward", "spread", "version", "episodes"]).default("started"),
  }),
  tasks: list.extend({
    sort: z.enum(["task", "episodes", "passed", "reward", "turns", "prompt", "sampled"]).default("task"),
    order: list.shape.order.unwrap().default("asc"),
  }),
  values: list.extend({ key: text }),
  /** Each side is a run, or one of its steps. */
  difference: z.object({ before: text, before_step: place.optional(), after: text, after_step: place.optional() }),
  episode: z.object({ id: text }),
  transcript: z.object({ id: text, row: index.optional(), turn: index.optional() }),
  tokens: z.object({ id: text, row: index }),
  outputs: z.object({ id: text }),
};
export type Topic = keyof typeof QUERIES;
export type Query<T extends Topic> = z.output<(typeof QUERIES)[T]>;
export type PartQuery = z.output<typeof part>;
export type ListQuery = z.output<typeof list>;
export type Axis = z.output<typeof axis>;
export type Figure = z.output<typeof figure>;

/** Its answer is the file itself. */
export const IMAGE_QUERY = z.object({ id: text, digest: text });
export type ImageQuery = z.output<typeof IMAGE_QUERY>;
