// A family can be wrong with nothing to show it: many templates never write a call, and a hosted API can lack a parser.
import { UNREAD_CALL } from "../../common/api.js";
import { isRecord } from "../../common/json.js";
import type { ModelCall, Reply, Warning } from "./types.js";

/** A call stands at the start of a reply, or at its end. */
const SEARCHED_CHARS = 4096;

/** Where formats put a tool's name: in JSON, in a tag, after a marker, or before keyword arguments. */
const NAMES = [
  /["'](?:name|tool|tool_name|function)["']\s{0,20}:\s{0,20}["']([\w.-]{1,128})["']/g,
  /<[^\s<>=]{1,40}(?:=| name=)["']?([\w.-]{1,128})["']?>/g,
  /(?:call[s_a-z]{0,10}[|｜]?[>\]:]\s{0,20}|functions\.)(?=([\w-]{1,128}))/gi,
  /(?:^|[[>])([\w.-]{1,128})\(\w{1,128}=/gm,
];

export function looksLikeCall(content: string, toolNames: readonly unknown[]): boolean {
  const text =
    content.length > 2 * SEARCHED_CHARS
      ? `${content.slice(0, SEARCHED_CHARS)}\n${content.slice(-SEARCHED_CHARS)}`
      : content;
  const found = new Set<unknown>(NAMES.flatMap((pattern) => Array.from(text.matchAll(pattern), ([, name]) => name)));
  return found.size > 0 && toolNames.some((name) => found.has(name));
}

/** The policy can write such text at will, so this only ever warns. `known` are the warnings that the reply has. */
export function unreadCallWarnings(call: ModelCall, reply: Reply, known: readonly Warning[]): Warning[] {
  if (reply.toolCalls.length > 0 || call.tools.length === 0 || call.toolChoice === "none") return [];
  if (known.some(({ code }) => code.endsWith("_tool_call"))) return [];
  // An answer that fits a schema can name a tool, as a plan does.
  if (call.outputFormat?.schema.properties && !known.some(({ code }) => code === "output_format_unmet")) return [];
  const names = call.tools.map((tool) => isRecord(tool) && isRecord(tool.function) && tool.function.name);
  const detail = "a reply looks like a tool call in a form that is not read, so it stayed text";
  return looksLikeCall(reply.content, names) ? [{ code: UNREAD_CALL, detail }] : [];
}
