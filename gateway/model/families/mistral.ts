// Mistral: after [TOOL_CALLS] comes a JSON list in older models, and a name with its arguments in newer ones.
import { digestOf } from "../../../common/digest.js";
import { jsonMembers, tryParseJson } from "../../../common/json.js";
import type { Family, ParsedCall } from "./family.js";
import { callInObject, namedCall } from "./json-call.js";
import { tagged } from "./tagged.js";

const CALLS = "[TOOL_CALLS]";
const NAMED = /^([^[{]+)(?:\[CALL_ID\](\w*))?(?:\[ARGS\])?(.*)$/s;
/** Its templates refuse any other id. */
const isValidId = (id = ""): boolean => /^[a-zA-Z0-9]{9}$/.test(id);

function readAll(body: string): ParsedCall[] | null {
  if (!Array.isArray(tryParseJson(body))) {
    const [, name, id, json] = body.match(NAMED) ?? [];
    return namedCall(name, json, id);
  }
  const calls = Array.from(jsonMembers(body), ({ text }) => callInObject(text, ["arguments"]));
  return calls.length > 0 && calls.every((call) => call !== null) ? calls : null;
}

const read = (body: string): ParsedCall[] | null =>
  readAll(body)?.map(({ modelId, ...call }) => (modelId && isValidId(modelId) ? { ...call, modelId } : call)) ?? null;

export const mistral: Family = {
  name: "mistral",
  stopTokens: ["</s>"],
  reasoningClose: "[/THINK]",
  matches: (template) => template.includes(CALLS),
  forcedOpening(choice, template) {
    if (choice === "required") return CALLS;
    if (!template.includes("[ARGS]")) return `${CALLS}[{"name": ${JSON.stringify(choice.name)}, "arguments":`;
    return CALLS + choice.name + (template.includes("[CALL_ID]") ? "[CALL_ID]" : "[ARGS]");
  },
  promptCallId: ({ id }) => (isValidId(id) ? id : digestOf(id).slice(0, 9)),
  ...tagged({ reasoning: ["[THINK]", "[/THINK]"], calls: { open: CALLS, read } }),
};
