import type { z } from "zod";

/** Something the user gave us is wrong. The command line prints the message alone and exits with 2. */
export class InputError extends Error {
  override readonly name = "InputError";
}

/** The message and its causes, since Node's network errors keep the useful part in `cause`. */
export function messageOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const own = error.message || ("code" in error ? String(error.code) : error.name);
  const cause = error.cause === undefined ? "" : messageOf(error.cause);
  return own.includes(cause) ? own : `${own}: ${cause}`;
}

/** For a `catch`: the failure is the fault of what the user gave there, such as a flag. */
export const blame =
  (place: string) =>
  (error: unknown): never => {
    throw new InputError(`${place}: ${messageOf(error)}`);
  };

/** What Node, undici and SQLite give in place of wording, such as `ENOENT`. */
export const codeOf = (error: unknown): unknown => (error instanceof Error && "code" in error ? error.code : undefined);

export function pathText(path: readonly PropertyKey[]): string {
  return path
    .map((key, at) => {
      if (typeof key === "number") return `[${key}]`;
      const name = String(key);
      return /^[\w-]+$/.test(name) ? `${at ? "." : ""}${name}` : `[${JSON.stringify(name)}]`;
    })
    .join("");
}

/** One phrase for each fault, led by the field's path. */
export function describeIssues(error: z.ZodError, under: readonly PropertyKey[] = []): string {
  return error.issues
    .slice(0, 5)
    .map((issue) => {
      const message = issue.code === "invalid_key" ? (issue.issues[0]?.message ?? issue.message) : issue.message;
      const path = [...under, ...issue.path];
      return path.length ? `${pathText(path)}: ${message}` : message;
    })
    .join("; ");
}
