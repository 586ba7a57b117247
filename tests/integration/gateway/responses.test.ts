import { expect, test } from "vitest";
import { openAi } from "../../support/dialects.js";
import { post, startSession, startTestGateway, user } from "../../support/gateway.js";
import { bash, textOf, toolCall } from "../../support/model.js";

const BASH = { type: "function", name: "bash", parameters: { type: "object" } };
const lastPrompt = ({ calls }) => textOf(calls.at(-1).prompt);

test.each([false, true])("fault 18: custom and namespaced calls go there and back (stream: %s)", async (stream) => {
  const session = await startSession();
  const patch = '*** Begin\n+ "é"\\n\n*** End\n';
  session.script(`${toolCall("patch", { input: patch })}\n${toolCall("team__spawn", { job: "x" })}`);
  const tools = [
    {
      type: "custom",
      name: "patch",
      description: "Edits.",
      format: { type: "grammar", syntax: "lark", definition: "start: LINE+" },
    },
    { type: "namespace", name: "team", description: "Helpers.", tools: [{ ...BASH, name: "spawn" }] },
    { type: "web_search" },
  ];
  const { responses } = openAi(session);
  const send = (input) =>
    stream ? responses.stream({ input, tools }).finalResponse() : responses.create({ input, tools });
  const input = [
    { role: "developer", content: "One." },
    { role: "developer", content: [{ type: "input_text", text: "Two." }] },
    user("Go."),
  ];

  const { output } = await send(input);
  expect(output).toMatchObject([
    { type: "custom_tool_call", name: "patch", input: patch },
    { type: "function_call", name: "spawn", namespace: "team", arguments: '{"job":"x"}' },
  ]);
  await send([
    ...input,
    ...output,
    { type: "function_call_output", call_id: output[1].call_id, output: [{ type: "input_image", image_url: "x" }] },
    { type: "custom_tool_call_output", call_id: output[0].call_id, output: "patched" },
    { role: "developer", content: "Three." },
  ]);

  expect(lastPrompt(session)).toMatch(
    /start: LINE\+.*team__spawn.*system\nOne\.\nTwo\..*patched.*\[image omitted\].*user\nThree\./s,
  );
  expect((await session.status()).warnings).toEqual([
    { code: "ignored_field", detail: "tools[].format", count: 2 },
    { code: "ignored_tool", detail: "web_search", count: 2 },
    { code: "media_replaced", detail: "image", count: 1 },
  ]);
  expect((await session.finish()).rows).toMatchObject([{ num_turns: 2 }]);
});

test("previous_response_id continues one row, also after a restart", async () => {
  const before = await startSession();
  before.script(`<think>\nHm.\n</think>\n\n${bash("ls")}`, "Done.");
  const common = { instructions: "Rules.", tools: [BASH] };
  const first = await openAi(before).responses.create({
    ...common,
    input: [{ role: "developer", content: "More rules." }, user("Go.")],
  });
  const result = { type: "function_call_output", call_id: first.output[1].call_id, output: "a.txt" };
  const second = await openAi(before).responses.create({ ...common, previous_response_id: first.id, input: [result] });
  await before.close();

  const after = await startTestGateway({ folder: before.folder });
  const base_url = before.base_url.replace(before.url, after.url);
  await openAi({ base_url }).responses.create({ ...common, previous_response_id: second.id, input: "Thanks." });
  expect(lastPrompt(after)).toMatch(/system\nRules\.\nMore rules\.<.*Hm\..*a\.txt.*Done\..*Thanks\./s);
  expect(after.store.turns(before.session_id).map(({ parent }) => parent)).toEqual([null, 0, 1]);
});

const reference = ({ id }) => ({ type: "item_reference", id });

test.each([false, true])("items echoed by id give one row, also after a restart (stream: %s)", async (stream) => {
  const before = await startSession();
  before.script(`<think>\nHm.\n</think>\n\nLooking.\n${bash("ls")}\n${bash("pwd")}`, "Done.");
  const input = [user("Go.")];
  const send = async (session) => {
    const { responses } = openAi(session);
    const body = { input, tools: [BASH] };
    const { output } = await (stream ? responses.stream(body).finalResponse() : responses.create(body));
    const calls = output.filter(({ call_id }) => call_id);
    input.push(
      ...output.map(reference),
      ...calls.map(({ call_id }) => ({ type: "function_call_output", call_id, output: "a.txt" })),
    );
  };
  await send(before);
  await send(before);
  await before.close();

  const after = await startTestGateway({ folder: before.folder });
  const base_url = before.base_url.replace(before.url, after.url);
  input.push(user("Thanks."));
  await send({ base_url });
  expect(after.store.turns(before.session_id).map(({ parent }) => parent)).toEqual([null, 0, 1]);

  // Under another opening, the items are rendered from what they held. A reference needs no type.
  await openAi({ base_url }).responses.create({
    input: [user("Other."), ...input.slice(1, 7).map((item) => (item.id ? { id: item.id } : item))],
  });
  expect(lastPrompt(after)).toMatch(/Other\..*Hm\..*Looking\..*"ls".*"pwd".*a\.txt/s);
});

test("a reference must name an item of its own session, once", async () => {
  const gateway = await startTestGateway();
  const [own, other] = [openAi(await gateway.session()).responses, openAi(await gateway.session()).responses];
  const [item] = (await own.create({ input: "Secret." })).output.map(reference);
  await expect(other.create({ input: [item] })).rejects.toThrow("400 input[0].id: this session has no such item");
  await expect(own.create({ input: [{ id: item.id.replace("msg", "fc") }] })).rejects.toThrow("no such item");
  await expect(own.create({ input: [item, item] })).rejects.toThrow("input[1].id: this item is already in the input");
});

test("two replies in a row stay two", async () => {
  const session = await startSession();
  session.script("one", "two");
  const input = [user("Go.")];
  for (const more of [[], [user("On.")], []])
    input.push(...(await openAi(session).responses.create({ input })).output, ...more);
  expect(lastPrompt(session)).toMatch(/one<\|im_end\|>.*two<\|im_end\|>/s);
  expect((await session.finish()).rows).toMatchObject([{ num_turns: 3 }]);
});

test("instructions are not inherited", async () => {
  const session = await startSession();
  const { responses } = openAi(session);
  const first = await responses.create({ instructions: "Old rules.", input: "Go." });
  await responses.create({ previous_response_id: first.id, input: "Again." });
  expect(lastPrompt(session)).toMatch(/^<\|im_start\|>user\nGo\..*unscripted.*Again\./s);
});

test("previous_response_id picks its own reply among equal texts", async () => {
  const session = await startSession();
  session.script("<think>\nFirst.\n</think>\n\nSame.", "<think>\nSecond.\n</think>\n\nSame.");
  const { responses } = openAi(session);
  const first = await responses.create({ input: "Go." });
  await responses.create({ input: "Go." });
  await responses.create({ previous_response_id: first.id, input: "On." });
  expect(lastPrompt(session)).toContain("First.");
});

test("a response of one session cannot be continued in another", async () => {
  const gateway = await startTestGateway();
  const { id } = await openAi(await gateway.session()).responses.create({ input: "Secret." });
  const other = openAi(await gateway.session()).responses.create({ previous_response_id: id, input: "Tell." });
  await expect(other).rejects.toThrow("400 previous_response_id: this session has no such response");
});

test("usage counts the reasoning", async () => {
  const session = await startSession();
  session.script("<think>abc</think>de");
  const { usage } = await openAi(session).responses.create({ input: "Go." });
  expect(usage).toMatchObject({ output_tokens: 8, output_tokens_details: { reasoning_tokens: 5 } });
});

test.each([
  [{ background: true }, "background"],
  [{ conversation: "conv_1" }, "conversation: is not supported"],
  [{ input: [{ type: "item_reference", id: "msg_1" }] }, "input[0].id: this session has no such item"],
  [{ input: [] }, "no message"],
  [{ tools: [{ type: "function" }] }, "tools[0].name"],
  [
    {
      tools: [
        { ...BASH, name: "a__b" },
        { type: "namespace", name: "a", tools: [{ ...BASH, name: "b" }] },
      ],
    },
    "a__b",
  ],
  [{ tool_choice: { type: "web_search" } }, "tool_choice"],
])("%j is refused", async (fields, cause) => {
  const response = await post(`${(await startSession()).base_url}/responses`, { input: "Go.", ...fields });
  expect([response.status, (await response.json()).error.message]).toEqual([400, expect.stringContaining(cause)]);
});
