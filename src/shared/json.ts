/** `undefined` when the text is not JSON. */
export function tryParseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function nestsDeeperThan(value: unknown, limit: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return limit === 0 || Object.values(value).some((child) => nestsDeeperThan(child, limit - 1));
}

/** The text of each value directly inside a valid JSON object or array (keys too), with its offset. */
export function* jsonMembers(text: string): Generator<{ text: string; offset: number }> {
  let depth = 0;
  let start = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') {
      for (at++; at < text.length && text[at] !== '"'; at++) if (text[at] === "\\") at++;
    } else if (char === "{" || char === "[") {
      if (++depth === 1) start = at + 1;
    } else if (char === "}" || char === "]" ? depth-- === 1 : depth === 1 && (char === "," || char === ":")) {
      const member = text.slice(start, at).trimStart();
      if (member) yield { text: member.trimEnd(), offset: at - member.length };
      start = at + 1;
    }
  }
}
