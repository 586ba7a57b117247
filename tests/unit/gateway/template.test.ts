// Messages and tools, in the shape that a template needs.
import { expect, test } from "vitest";
import { loadFamily } from "../../../gateway/model/families/index.js";
import { ChatTemplate } from "../../../gateway/model/template.js";

const family = await loadFamily("hermes");
const user = (content) => ({ role: "user", content });
const reply = (fields) => ({ role: "assistant", content: "", reasoning: "", toolCalls: [], ...fields });
const call = (id, args = "{}") => ({ id, name: "f", arguments: args });
const result = (id) => ({ role: "tool", toolCallId: id, content: `result ${id}` });
const tool = (fields) => ({ type: "function", function: { name: "f", ...fields } });

function render(chat, messages, tools = []) {
  const template = new ChatTemplate({ chat, toolUse: chat, tokens: {}, defaults: {} }, family, String);
  return template.render({ messages, tools, templateArgs: {} }, new Date());
}

const eachMessage = (body) => `{% for m in messages %}${body};{% endfor %}`;
const eachCall = (body) => eachMessage(`{{ m.content }}{% for c in m.tool_calls %}${body}{% endfor %}`);
const eachTool = (body) => `{% for t in tools or [] %}{% set f = t.function %}${body}{% endfor %}`;
const eachProperty = (body) => eachTool(`{% for k, v in f.parameters.properties.items() %}${body}{% endfor %}`);

test("a parameter or an argument named like a method does not hide the method", () => {
  const parameters = { properties: { items: { type: "array" }, get: { type: "string" } } };
  expect(render(eachProperty("{{ k }}:{{ v.get('type') }} "), [user("a")], [tool({ parameters })])).toBe(
    "items:array get:string ",
  );
  const template = eachCall("{% for k, v in c.function.arguments.items() %}{{ k }}={{ v }}{% endfor %}");
  expect(render(template, [user("a"), reply({ toolCalls: [call("1", '{"items": [1.0]}')] })])).toBe("a;items=[1.0];");
});

test("a template that calls dict() loads", () => {
  expect(render(eachMessage("{{ dict(m, role='x') | tojson }}"), [user("a")])).toBe('{"role": "x", "content": "a"};');
});

test.each([
  ["needs nothing more", eachTool(""), {}, {}],
  ["adds the description to text", eachTool("{% set s = '// ' + f.description %}"), {}, { description: "" }],
  ["loops over properties", eachProperty(""), {}, { description: "", parameters: { type: "object", properties: {} } }],
  [
    "adds a property's description to text",
    eachProperty("{% set s = '// ' + v.description %}"),
    { description: "d", parameters: { type: "object", properties: { a: {} } } },
    { description: "d", parameters: { type: "object", properties: { a: { description: "" } }, required: [] } },
  ],
])("a tool's optional fields are filled in as far as needed, if the template %s", (_, template, given, shown) => {
  expect(JSON.parse(render(`${template}{{ tools | tojson }}`, [user("a")], [tool(given)]))).toEqual([tool(shown)]);
});

const calling = [user("a"), reply({ toolCalls: [call("1", '{"k":1}'), call("2")] }), result("1"), result("2")];

test.each([
  ["takes objects", eachCall("{{ c.function.arguments | tojson }}"), 'a;{"k": 1}{};result 1;result 2;'],
  ["adds arguments to text", eachCall("{{ '=' + c.function.arguments }}"), 'a;={"k":1}={};result 1;result 2;'],
  [
    "shows one call of a reply",
    eachCall("{{ c.function.arguments if loop.first }}"),
    "a;{'k': 1};result 1;{};result 2;",
  ],
  [
    "shows calls only where content is null",
    eachMessage("{{ m.tool_calls | map(attribute='function.arguments') | join if m.content is none else m.content }}"),
    "a;{'k': 1}{};result 1;result 2;",
  ],
])("every call and result reaches a template that %s", (_, template, prompt) => {
  expect(render(template, calling)).toBe(prompt);
});

test("system text that the template would drop after a result stays where it was", () => {
  const template = eachMessage(
    "{% if m.role != 'system' %}{{ messages[0].content ~ '\\n\\n' if loop.last and m.role == 'user' and messages[0].role == 'system' }}{{ m.content }}{% endif %}",
  ).replace("{% endif %};", ";{% endif %}");
  const system = { role: "system", content: "s" };
  expect(render(template, [system, user("a")])).toBe("s\n\na;");
  expect(render(template, [system, ...calling])).toMatch(/^s\n\na;.*result 2;$/s);
});

test.each([
  ["reads parts", "m.content if m.content is string else m.content[0].text", "a;;"],
  ["would print parts as a list", "m.content", "a; ;"],
])("an empty reply reaches a template that refuses one and %s", (_, content, prompt) => {
  const template = eachMessage(`{{ raise_exception('empty') if not m.content }}{{ ${content} }}`);
  expect(render(template, [user("a"), reply({})])).toBe(prompt);
});

test("a template for images gets content as parts", () => {
  expect(render(eachMessage("{{ m.content[0].text }}"), [user("a"), reply({ content: "b" })])).toBe("a;b;");
});

test("a template's own refusal reaches the agent", () => {
  const template = eachMessage("{{ raise_exception('not that') if m.content == 'that' else m.content }}");
  expect(() => render(template, [user("that")], [tool({})])).toThrow("rejected the messages: not that");
});
