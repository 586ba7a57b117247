// Keys: how they are read, and how they are kept out of what is logged, stored or shown to agents.
// Our own messages hold no key, but they quote servers and users, who can repeat one.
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

const KEY_VARIABLE = /^(ROLLCAGE_[A-Z]+_KEY(_\w+)?|HF_TOKEN|E2B_API_KEY|AKERNEL_TOKEN)$/;
const HIDDEN = "[secret]";
/** Stands for a secret in all that a grader said. */
export const HIDDEN_IN_GRADE = "[hidden]";

/** Hides each, however short, also as JSON or a URL spells it. The longest goes first, since one can hold another. */
export function redact(text: string, secrets: Iterable<string | undefined>, mark = HIDDEN): string {
  const forms = [...secrets].flatMap((secret) =>
    secret ? [secret, JSON.stringify(secret).slice(1, -1), encodeURIComponent(secret)] : [],
  );
  return [...new Set(forms)]
    .sort((a, b) => b.length - a.length)
    .reduce((rest, form) => rest.replaceAll(form, mark), text);
}

/** To hide a shorter text, which is mostly a setting, would garble every message. */
const isLong = (text: string): boolean => text.length >= 8;

export function secretsOfUrl(url: string): string[] {
  const { password, search, searchParams } = new URL(url);
  return [password, search.slice(1), ...searchParams.values()].filter(isLong);
}

let known: Set<string> | undefined;

/** Makes these, and the keys of the environment, known to `hideSecrets`. */
export function addSecrets(secrets: readonly (string | undefined)[]): ReadonlySet<string> {
  const ofEnvironment = Object.entries(process.env).flatMap(([name, value]) => (KEY_VARIABLE.test(name) ? value : []));
  const added = [...ofEnvironment, ...secrets].map((secret) => secret?.trim() ?? "").filter(isLong);
  known = new Set([...(known ?? []), ...added]);
  return known;
}

/** For the log. Also hides the query and the user of any URL, which covers the secret of each session's reward. */
export function hideSecrets(text: string): string {
  return redact(text, known ?? addSecrets([]))
    .replace(/(?<=\S\?)[\w.%-]+=[^\s"'<>]*/g, HIDDEN)
    .replace(/(?<=https?:\/\/)[^\s/@"']+(?=@)/g, HIDDEN);
}
