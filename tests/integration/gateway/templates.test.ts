import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { assistant, ok, post, results, startSession, system, user } from "../../support/gateway.js";
import { bash, END, idOf, TEMPLATE, TEMPLATE_WITHOUT_TOOLS, textOf } from "../../support/model.js";
import { scratch } from "../../support/scratch.js";

const SCHEMA = '{"2": 1.0, "1": 12345678901234567891, "é": [1e-7, 1E22, -0.0, 0.10], "x": 1, "x": 2.50}';
const IN_PYTHON = '{"2": 1.0, "1": 12345678901234567891, "é": [1e-07, 1e+22, -0.0, 0.1], "x": 2.5}';
const NO_TOOLS = { tools: undefined };
const lastPrompt = ({ calls }) => textOf(calls.at(-1).prompt);

test.each([
  [
    "v1/chat/completions",
    `{"messages": [{"role": "user", "content": "a"}], "tools": [{"type": "function", "function": {"name": "f", "parameters": ${SCHEMA}}}]}`,
  ],
  [
    "v1/messages",
    `{"messages": [{"role": "user", "content": "\\\\\\" 1.5"}], "tools": [{"name": "f", "input_schema": ${SCHEMA}}]}`,
  ],
  ["v1/responses", `{"input": "a", "tools": [{"type": "function", "name": "f", "parameters": ${SCHEMA}}]}`],
  [
    "v1beta/models/m:generateContent",
    `{"contents": {"parts": {"text": "a"}}, "tools": [{"functionDeclarations": [{"name": "f", "parametersJsonSchema": ${SCHEMA}}]}]}`,
  ],
  [
    "v1beta/models/m:generateContent",
    `{"contents": {"parts": {"text": "a"}}, "tools": [{"functionDeclarations": [{"name": "f", "parameters": ${SCHEMA}}]}]}`,
  ],
])("fault 4: a schema sent to %s is printed as Python prints it", async (route, body) => {
  const session = await startSession();
  await ok(post(`${session.root}/${route}`, body));
  expect(lastPrompt(session)).toContain(IN_PYTHON);
});

test("the date is the session's own, also after midnight", async () => {
  const template = `{{ strftime_now('%Y-%m-%d') }}${TEMPLATE}`;
  vi.useFakeTimers({ toFake: ["Date"], now: new Date(2031, 2, 4, 23, 59) });
  onTestFinished(() => void vi.useRealTimers());
  const session = await startSession({ model: { template }, settings: { reasoningHistory: "template" } });
  const reply = await session.chat([user("a")]);
  vi.setSystemTime(new Date(2031, 2, 5, 0, 1));
  await session.chat([user("a"), reply, user("b")]);
  expect(lastPrompt(session)).toMatch(/^2031-03-04/);
  expect((await session.finish()).rows).toHaveLength(1);
});

test("a template override and its arguments apply, and a request's own arguments win", async () => {
  const chatTemplate = join(scratch({ "own.jinja": `{{ a }}{{ b }}${TEMPLATE}` }), "own.jinja");
  const session = await startSession({ overrides: { chatTemplate, templateArgs: { a: "1", b: "2" } } });
  await session.chat([user("x")], { chat_template_kwargs: { b: "3" } });
  expect(lastPrompt(session)).toMatch(/^13</);
});

const unknown = (before = "", turn = "m.role") =>
  `{% for m in messages %}${before}{{ ${turn} }}: {{ m.content }}<|im_end|>{% endfor %}assistant: `;

async function twoTurns(template, opening = [user("a")]) {
  const session = await startSession({
    model: {
      template,
      files: {
        "generation_config.json": "{}",
        "tokenizer_config.json": JSON.stringify({ eos_token: "<|endoftext|>", chat_template: template }),
      },
    },
  });
  session.script("One.");
  const reply = await session.chat(opening, NO_TOOLS);
  await session.chat([...opening, reply, user("b")], NO_TOOLS);
  const { warnings } = await session.status();
  return { ...session, warnings, rows: (await session.finish()).rows, prompt: lastPrompt(session) };
}

test("an unknown model chats in one row, with the end of turn that its template writes", async () => {
  const { rows, prompt, warnings } = await twoTurns(unknown());
  expect([prompt, rows.length, warnings]).toEqual([
    "user: a<|im_end|>assistant: One.<|im_end|>user: b<|im_end|>assistant: ",
    1,
    [],
  ]);
});

test("a template that numbers its turns chats in one row, with the right numbers", async () => {
  const { rows, prompt, warnings } = await twoTurns(unknown("{{ loop.index }} "), [
    user("a"),
    assistant("x"),
    user("y"),
  ]);
  expect(prompt).toMatch(/3 user: y<\|im_end\|>assistant: One.<\|im_end\|>5 user: b<\|im_end\|>assistant: $/);
  expect([rows.length, warnings]).toEqual([1, []]);
});

test.each([
  ["counts its turns backwards", unknown("{{ loop.revindex }} "), "3 user: a"],
  ["moves its system text", unknown("{% if loop.last %}Rules. {% endif %}"), "One.<|im_end|>Rules. user: b"],
])("a template that %s gets a row for each turn, and says so", async (_name, template, shown) => {
  const { rows, prompt, warnings } = await twoTurns(template);
  expect(prompt).toContain(shown);
  expect(prompt.match(/Rules|3 user/g)).toHaveLength(1);
  expect([rows.length, warnings]).toMatchObject([2, [{ code: "template_not_appendable" }]]);
});

test("a template that wants strict turns gets system text and a second user message joined", async () => {
  const strict = "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('take turns') }}{% endif %}";
  const { rows, prompt } = await twoTurns(unknown(strict), [system("s"), user("a"), user("a2")]);
  expect([prompt, rows.length]).toEqual([expect.stringMatching(/^user: s\n\na\n\na2<.*user: b/s), 1]);
});

test("whitespace before the template's end of turn does not double that token", async () => {
  const { prompt } = await twoTurns(unknown().replace("<|im_end|>", "{{ '\\n' }}<|im_end|>"));
  expect(prompt).toContain("assistant: One.<|im_end|>user: b\n<|im_end|>");
});

test("a token that also closes reasoning is not taken for the end of a reply", async () => {
  const template = unknown("{% if m.thinking %}{{ m.thinking }}<|im_end|>{% endif %}");
  expect((await twoTurns(template)).calls[0].body.stop_token_ids).toEqual([idOf("<|endoftext|>")]);
  expect((await twoTurns(unknown())).calls[0].body.stop_token_ids).toContain(END);
});

test("results that the template would drop are shown as the user's text", async () => {
  const session = await startSession({
    model: { template: TEMPLATE_WITHOUT_TOOLS.replace("in messages", "in messages if m.role != 'tool'") },
  });
  session.script(bash("ls"));
  const reply = await session.chat([user("a")]);
  await session.chat([user("a"), reply, ...results(reply, "a.txt")]);
  expect(lastPrompt(session)).toContain("</tool_call><|im_end|>\n<|im_start|>user\na.txt<|im_end|>");
});

test("an unknown way to call tools is said to be unknown", async () => {
  const { chat, request, status } = await startSession({ model: { template: `{{ tools | tojson }}${unknown()}` } });
  await chat([user("a")]);
  expect((await status()).warnings).toMatchObject([{ code: "tools_not_parsed" }]);
  expect((await request([user("a")], { tool_choice: "required" })).status).toBe(400);
});
