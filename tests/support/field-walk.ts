// Says what a dialect makes of each field and union member of a vendor's request type.
import { isDeepStrictEqual } from "node:util";
import { expect } from "vitest";
import { validate } from "../../common/http/body.js";
import { walk } from "./sdk-types.js";

export const NOTHING_STORED = { replies: () => new Map(), conversation: () => undefined, addedTools: () => [] };

export const read = (dialect, body) => dialect.read(body, NOTHING_STORED, validate);

/** The call, or the refusal. */
export function lowered(dialect, body) {
  try {
    const { call, stream } = read(dialect, body);
    return { ...call, isStream: stream !== null };
  } catch (error) {
    expect(error.code, error.stack).toBe("invalid_request");
    return { refusal: error.message };
  }
}

function outcomeOf(now, before) {
  if (now.refusal) return `refused: ${now.refusal}`;
  const isNew = (warning) => !before.warnings?.some((old) => isDeepStrictEqual(old, warning));
  const counted = now.warnings.filter(isNew).map(({ code, detail }) => `${code} ${detail}`);
  if (counted.length > 0) return `counted: ${counted.join(", ")}`;
  if (!isDeepStrictEqual(now.askedSampling, before.askedSampling ?? {})) return "recorded";
  return isDeepStrictEqual(now, before) ? "changes nothing" : "honoured";
}

/**
 * A line for each path: what a least request with it gets, beside one with only its parent. `lower` makes a request
 * whole, and gives what `lowered` does. The walk stops at `shallow`, and at what is refused or dropped whole,
 * unless `deep` says that other members of its kind are not.
 */
export function outcomes(type, lower, shallow, deep) {
  const lines = new Set();
  const above = [];
  const closed = new Set();
  for (const { path, request } of walk(type, (each) => !closed.has(each) && !shallow.test(each))) {
    const now = lower(request);
    const parent = above.findLast((each) => each.path === "" || path.startsWith(`${each.path}.`));
    above.push({ path, request, now });
    if (!parent || path.startsWith("model=")) continue;
    const outcome = isDeepStrictEqual(request, parent.request) ? "in the least request" : outcomeOf(now, parent.now);
    // A least message can hold an image, and has more to it.
    const isMedia = /media_replaced/.test(outcome) && !path.endsWith("<message>");
    const isIgnored = /ignored_tool/.test(outcome) || (parent.path === "" && /ignored_field/.test(outcome));
    if ((now.refusal || isMedia || isIgnored) && !deep?.test(path)) closed.add(path);
    lines.add(`${path}  ${outcome}\n`);
  }
  return [...lines].sort().join("");
}
