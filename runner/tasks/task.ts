import { posix } from "node:path";
import { z } from "zod";
import { STAGES, type Stage } from "../stages.js";

/** The longest delay that Node's timers take, in seconds. */
export const MAX_TIMEOUT_S = 2_000_000;

/** Exported tables write null where a field is absent. */
const optional = <T, D>(schema: z.ZodType<T>, fallback: D): z.ZodType<NonNullable<T> | D> =>
  schema.nullish().transform((value) => value ?? fallback);

const withoutNul = z.string().refine((text) => !text.includes("\0"), "must not hold a NUL character");
const hasText = (text: string): boolean => text.trim() !== "";
const fitsFileSystem = (path: string): boolean =>
  Buffer.byteLength(path) < 2048 && path.split("/").every((part) => Buffer.byteLength(part) < 256);

const filePath = (folder: string): z.ZodString =>
  withoutNul
    .refine(
      (path) => !posix.isAbsolute(path) && !path.split("/").includes("..") && !/(^|\/)\.?$/.test(path),
      `must be a file's path inside ${folder}`,
    )
    .refine(fitsFileSystem, "is too long for a path");

function checkFiles(files: Record<string, string>, context: z.RefinementCtx): void {
  const paths = new Set(Object.keys(files).map((path) => posix.normalize(path)));
  if (paths.size < Object.keys(files).length) context.addIssue("names one file twice");
  for (const path of paths)
    for (let folder = posix.dirname(path); folder !== "." && folder !== "/"; folder = posix.dirname(folder))
      if (paths.has(folder)) context.addIssue(`${folder} cannot be both a file and the folder of ${path}`);
}

export const filesSchema = (folder: string): z.ZodRecord<z.ZodString, z.ZodString> =>
  z.record(filePath(folder), z.string()).superRefine(checkFiles);

const workFiles = optional(filesSchema("the work folder"), {} as Record<string, string>);

const commandGraderSchema = z.strictObject({
  kind: z.literal("command"),
  command: withoutNul.refine(hasText, "must not be empty"),
  files: workFiles,
  timeout_s: optional(z.number().positive().max(MAX_TIMEOUT_S), 600),
});
export type CommandGraderSpec = z.output<typeof commandGraderSchema>;

export const taskIdSchema = z.union(
  [z.string().min(1), z.int().transform(String)],
  "must be a string or a whole number",
);

export const taskSchema = z.strictObject({
  id: taskIdSchema,
  prompt: z.string().refine(hasText, "must not be empty"),
  image: optional(z.string(), null),
  workdir: optional(
    withoutNul
      .startsWith("/", "must be an absolute path")
      .refine(fitsFileSystem, "is too long for a path")
      .transform((path) => posix.resolve(path)),
    "/workspace",
  ),
  files: workFiles,
  setup: optional(withoutNul, null),
  /** Lets a sandbox run `setup` once, and give its files to every episode. Null leaves that to the run. */
  cache_setup: optional(z.boolean(), null),
  /** The stages that can reach the network. */
  network: optional(z.array(z.enum(STAGES)), [] as Stage[]),
  solution: optional(withoutNul, null),
  grader: z.discriminatedUnion("kind", [commandGraderSchema]),
  /** The user's own notes. They affect nothing. */
  metadata: z.unknown().optional(),
});
export type Task = z.output<typeof taskSchema>;

/** A way in which people store tasks. */
export interface TaskFormat {
  recognises(row: Readonly<Record<string, unknown>>): boolean;
  /** Gives the row in our own form. Throws a `ZodError` that names the row's own fields. */
  convert(row: unknown): unknown;
}
