// Only a session's own rules label a call. Nothing about a call is taken as a hint.
import type { CallLabel, CallRule } from "../../common/api.js";
import type { ModelCall } from "../turn/types.js";

export type HeaderReader = (name: string) => string | undefined;

function matches(rule: CallRule, { messages, tools, model }: ModelCall, header: HeaderReader): boolean {
  const [first, last] = [messages[0], messages.at(-1)];
  const holds = (wanted: string | undefined, text: string | undefined | false): boolean =>
    wanted === undefined || (typeof text === "string" && text.includes(wanted));
  return (
    holds(rule.system, first?.role === "system" && first.content) &&
    // Not a tool's result, which can hold any text.
    holds(rule.last_user, last?.role === "user" && last.content) &&
    (rule.any_user === undefined ||
      messages.some(({ role, content }) => role === "user" && holds(rule.any_user, content))) &&
    holds(rule.model, model) &&
    (rule.has_tools === undefined || rule.has_tools === tools.length > 0) &&
    Object.entries(rule.headers ?? {}).every(([name, wanted]) => holds(wanted, header(name)))
  );
}

/** The first rule that matches wins. */
export function labelOf(rules: readonly CallRule[], call: ModelCall, header: HeaderReader): CallLabel | null {
  return rules.find((rule) => matches(rule, call, header))?.label ?? null;
}
