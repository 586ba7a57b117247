// A tool call's arguments as the page shows them, which is also how a search must read them.

/** Each argument's text, if all are strings. Parsing anything else could change it, as it would a long number. */
function textArguments(json: string): [string, string][] | null {
  try {
    const value = JSON.parse(json);
    const entries = value?.constructor === Object ? Object.entries<string>(value) : [];
    return entries.length > 0 && entries.every(([, each]) => typeof each === "string") ? entries : null;
  } catch {
    return null;
  }
}

export const shownArguments = (json: string): [name: string, text: string][] =>
  textArguments(json) ?? [["arguments", json]];
