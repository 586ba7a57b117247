import { InputError } from "./errors.js";

/** Trims a key, as one copied from a file ends in a newline. An empty one is none. The error never quotes it. */
export function checkedKey(text: string | undefined, source: string): string | undefined {
  const key = text?.trim();
  if (key && /[^ -~]/.test(key))
    throw new InputError(`${source} must be printable ASCII, since it travels in a header`);
  return key || undefined;
}

export const readKey = (variable: string, env: NodeJS.ProcessEnv = process.env): string | undefined =>
  checkedKey(env[variable], variable);
