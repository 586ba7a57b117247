// Our own messages hold no key, but they quote servers and users, who can repeat one.
import { InputError } from "./errors.js";

const KEY_VARIABLE = /^(ROLLCAGE_[A-Z]+_KEY(_\w+)?|HF_TOKEN|E2B_API_KEY|AKERNEL_TOKEN)$/;
/** To hide a shorter text would garble every message. */
const SHORTEST = 8;
const HIDDEN = "[secret]";

/** The longest first, since one can hold another. */
let known: string[] | undefined;

export function addSecrets(secrets: readonly (string | undefined)[]): string[] {
  const earlier = known ?? [];
  const ofEnvironment = Object.entries(process.env).flatMap(([name, value]) => (KEY_VARIABLE.test(name) ? value : []));
  const forms = [...ofEnvironment, ...secrets]
    .map((secret) => secret?.trim() ?? "")
    .filter((secret) => secret.length >= SHORTEST)
    .flatMap((secret) => [secret, JSON.stringify(secret).slice(1, -1), encodeURIComponent(secret)]);
  known = [...new Set([...earlier, ...forms])].sort((a, b) => b.length - a.length);
  return known;
}

export function secretsOfUrl(url: string): string[] {
  const { password, searchParams } = new URL(url);
  return [password, ...searchParams.values()];
}

/** Also hides the query and the user of any URL, which covers the secret of each session's reward. */
export function hideSecrets(text: string): string {
  return (known ?? addSecrets([]))
    .reduce((rest, secret) => rest.replaceAll(secret, HIDDEN), text)
    .replace(/(?<=\S\?)[\w.%-]+=[^\s"'<>]*/g, HIDDEN)
    .replace(/(?<=https?:\/\/)[^\s/@"']+(?=@)/g, HIDDEN);
}

/** Trims a key, as one copied from a file ends in a newline. An empty one is none. The error never quotes it. */
export function checkedKey(text: string | undefined, source: string): string | undefined {
  const key = text?.trim();
  if (key && /[^ -~]/.test(key))
    throw new InputError(`${source} must be printable ASCII, since it travels in a header`);
  return key || undefined;
}

export const readKey = (variable: string, env: NodeJS.ProcessEnv = process.env): string | undefined =>
  checkedKey(env[variable], variable);
