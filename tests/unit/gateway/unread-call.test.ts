import { expect, test } from "vitest";
import { looksLikeCall, unreadCallWarnings } from "../../../gateway/turn/unread-call.js";

test.each([
  '[{"name": "bash", "arguments": {"command": "ls"}}]',
  "```json\n{'tool': 'bash'}\n```",
  "<function=bash>\n<parameter=command>ls",
  '<invoke name="bash">',
  "<tool_call>bash\n<arg_key>command",
  "<|tool_call>call:bash{command:ls}",
  "to=functions.bash json",
  '[bash(command="ls")]',
  `${"Hm. ".repeat(9999)}{"name": "bash"}`,
])("form %# looks like a call, of an offered tool only", (text) => {
  expect([looksLikeCall(text, ["bash"]), looksLikeCall(text, ["search"])]).toEqual([true, false]);
});

test.each(["I would use bash (a shell) for it.", "```bash\nls\n```", "I will call bash next."])(
  "%j does not",
  (text) => {
    expect(looksLikeCall(text, ["bash"])).toBe(false);
  },
);

test("a reply is warned of only where a call could have been read, and nothing else says why none was", () => {
  const call = { tools: [{ function: { name: "bash" } }], toolChoice: "auto" };
  const reply = { content: '{"name": "bash"}', toolCalls: [] };
  expect(unreadCallWarnings(call, reply, [])).toMatchObject([{ code: "unread_tool_call" }]);
  expect(unreadCallWarnings({ ...call, toolChoice: "none" }, reply, [])).toEqual([]);
  expect(unreadCallWarnings(call, { ...reply, toolCalls: [{}] }, [])).toEqual([]);
  expect(unreadCallWarnings(call, reply, [{ code: "malformed_tool_call" }])).toEqual([]);
  const typed = { ...call, outputFormat: { schema: { properties: { name: {} } } } };
  expect(unreadCallWarnings(typed, reply, [])).toEqual([]);
  expect(unreadCallWarnings(typed, reply, [{ code: "output_format_unmet" }])).toHaveLength(1);
});
