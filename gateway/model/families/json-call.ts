// Calls whose arguments are JSON. Their own text is kept, since printing it again would round big integers.
import { isRecord, jsonMembers, tryParseJson } from "../../../common/json.js";
import type { ParsedCall } from "./family.js";

/** A call that is one object, with its arguments under the first of these keys that it has. */
export function callInObject(text: string, argumentKeys: readonly string[]): ParsedCall | null {
  const call = tryParseJson(text);
  const key = isRecord(call) && argumentKeys.find((each) => isRecord(call[each]));
  if (!key || typeof call.name !== "string" || !call.name) return null;
  const members = Array.from(jsonMembers(text), (member) => member.text);
  const at = members.findLastIndex((member, index) => index % 2 === 0 && JSON.parse(member) === key);
  return {
    name: call.name,
    arguments: members[at + 1] ?? "{}",
    ...(typeof call.id === "string" && { modelId: call.id }),
  };
}

/** A call whose name stands outside the JSON. */
export function namedCall(name = "", json = "", modelId?: string): ParsedCall[] | null {
  if (!/^\S+$/.test(name.trim()) || !isRecord(tryParseJson(json))) return null;
  return [{ name: name.trim(), arguments: json.trim(), ...(modelId && { modelId }) }];
}
