// Walks the request types of OpenAI's SDK. What becomes of each field and union member is listed in a file beside this
// one, so a new one fails the test until someone has looked at it. `vitest -u` rewrites the lists.
import { expect, test } from "vitest";
import { chatCompletions } from "../../../gateway/dialects/chat/chat.js";
import { responses } from "../../../gateway/dialects/responses/responses.js";
import { lowered, outcomes, read } from "../../support/field-walk.js";
import { eventsOf, TOOLS } from "../../support/gateway.js";
import { checkerOf, sdkTypes } from "../../support/sdk-types.js";

const [CHAT, COMPLETION, CHUNK] = sdkTypes("openai/resources/chat/completions/completions.d.ts", [
  "ChatCompletionCreateParamsBase",
  "ChatCompletion",
  "ChatCompletionChunk",
]);
const [RESPONSES, RESPONSE, EVENT] = sdkTypes("openai/resources/responses/responses.d.ts", [
  "ResponseCreateParamsBase",
  "Response",
  "ResponseStreamEvent",
]);

const ask = { role: "user", content: "Go." };
/** Nothing below these is read, but for an item's tools, which are read as the request's own. */
const SHALLOW = /(prompt_cache_breakpoint|annotations|logprobs|input\[\]<\w+>\.tools)$/;

test("every field of a Chat Completions request", async () => {
  const tools = ["x", "y"].map((name) => ({ type: "function", function: { name } }));
  const complete = (request) => {
    const allowed = request.tool_choice?.allowed_tools;
    return {
      ...(!request.functions && { tools }),
      ...request,
      messages: [ask, ...request.messages, ask],
      ...(allowed && { tool_choice: { type: "allowed_tools", allowed_tools: { ...allowed, tools: [tools[0]] } } }),
    };
  };
  await expect(outcomes(CHAT, (request) => lowered(chatCompletions, complete(request)), SHALLOW)).toMatchFileSnapshot(
    "openai-fields/chat.txt",
  );
});

test("every field of a Responses request", async () => {
  const tools = [{ type: "function", name: "x" }, { type: "shell" }, { type: "apply_patch" }];
  const complete = ({ input = [], ...request }) => ({
    tools,
    ...request,
    input: typeof input === "string" ? input : [ask, ...input, ask],
    ...(request.tool_choice?.mode && { tool_choice: { ...request.tool_choice, tools: [tools[0]] } }),
  });
  await expect(outcomes(RESPONSES, (request) => lowered(responses, complete(request)), SHALLOW)).toMatchFileSnapshot(
    "openai-fields/responses.txt",
  );
});

const SCHEMA = { type: "object", properties: { a: { type: "integer" } } };

test.each([
  [{ response_format: { type: "json_object" } }, { outputFormat: { schema: { type: "object" } } }],
  [
    { response_format: { type: "json_schema", json_schema: { name: "n", description: "d", schema: SCHEMA } } },
    { outputFormat: { schema: SCHEMA, name: "n", description: "d" } },
  ],
  [{ guided_json: JSON.stringify(SCHEMA) }, { outputFormat: { schema: SCHEMA } }],
  [{ json_schema: SCHEMA }, { outputFormat: { schema: SCHEMA } }],
  [{ structured_outputs: { json: SCHEMA } }, { outputFormat: { schema: SCHEMA } }],
  [{ structured_outputs: { json_object: true } }, { outputFormat: { schema: { type: "object" } } }],
  [{ reasoning_effort: "low" }, { reasoningEffort: "low" }],
  [{ documents: [{ text: "t" }] }, { templateArgs: { documents: [{ text: "t" }] } }],
  [{ top_k: 5, echo: false, grammar: "" }, { askedSampling: { top_k: 5 } }],
  [{ min_tokens: 5 }, { warnings: [{ detail: "min_tokens" }] }],
  [{ structured_outputs: { regex: "a+" } }, { refusal: /^structured_outputs.regex: is not supported; / }],
  [{ guided_choice: ["a"] }, { outputFormat: { schema: { enum: ["a"] }, choices: ["a"] } }],
  [{ structured_outputs: { choice: ["a"] } }, { outputFormat: { choices: ["a"] } }],
  [{ guided_json: "{" }, { refusal: /^guided_json: must be a JSON Schema/ }],
  [{ response_format: { type: "structural_tag" } }, { refusal: /^response_format.type: structural_tag is not/ }],
  [{ echo: true }, { refusal: /^echo: is not supported; / }],
  [{ chat_template: "{{ x }}" }, { refusal: /--chat-template/ }],
  [{ continue_final_message: true }, { refusal: /^only a last message from the assistant/ }],
  [
    {
      tool_choice: {
        type: "allowed_tools",
        allowed_tools: { mode: "auto", tools: [{ type: "custom", custom: { name: "a" } }] },
      },
    },
    { refusal: /^tool_choice: it asks for a tool that is not in tools/ },
  ],
])("Chat Completions with %j", (fields, { refusal, ...call }) => {
  const expected = refusal ? { refusal: expect.stringMatching(refusal) } : { warnings: [], ...call };
  expect(lowered(chatCompletions, { messages: [ask], ...fields })).toMatchObject(expected);
});

test("a configuration_update outranks the request's own settings", () => {
  const format = { type: "json_schema", name: "n", schema: SCHEMA };
  const input = [ask, { type: "configuration_update", reasoning: { effort: "high" } }];
  expect(lowered(responses, { input, reasoning: { effort: "low" }, text: { format } })).toMatchObject({
    reasoningEffort: "high",
    outputFormat: { schema: SCHEMA, name: "n" },
  });
});

/** A reply with reasoning, text and a call to each tool, in one piece and as the events of a stream. */
function written(dialect, body, finishReason) {
  const { call, stream } = read(dialect, { ...body, stream: true });
  const toolCalls = call.tools.map(({ function: { name } }) => ({ id: `call_${name}`, name, arguments: "{}" }));
  const reply = { id: "0".repeat(32), content: "A", reasoning: "B", toolCalls, finishReason, reasoningTokens: 1 };
  const turn = { reply, promptLength: 2, replyLength: 3 };
  const text = [
    stream.open({ id: reply.id, promptLength: 2 }),
    stream.delta({ type: "reasoning", text: "B" }),
    stream.keepAlive(),
    stream.delta({ type: "text", text: "A" }),
    stream.keepAlive(),
    stream.close(turn),
  ];
  return { events: eventsOf(text.join("")), whole: JSON.parse(JSON.stringify(read(dialect, body).whole(turn))) };
}

test("replies and events have every field that the SDK's types require", () => {
  const [completion, chunk, response, event] = [COMPLETION, CHUNK, RESPONSE, EVENT].map(checkerOf);
  const own = [
    { type: "function", name: "f", parameters: null, strict: false },
    { type: "custom", name: "c" },
  ];
  const vendor = [
    { type: "shell" },
    { type: "local_shell" },
    { type: "apply_patch" },
    { type: "tool_search", execution: "client" },
  ];
  for (const reason of ["stop", "length"]) {
    for (const offer of [{ tools: TOOLS }, { functions: [TOOLS[0].function] }]) {
      const chat = written(
        chatCompletions,
        { messages: [ask], stream_options: { include_usage: true }, ...offer },
        reason,
      );
      expect([...completion(chat.whole), ...chat.events.flatMap(chunk)]).toEqual([]);
    }
    const { whole, events } = written(responses, { input: "Go.", tools: [...own, ...vendor] }, reason);
    expect(whole.output).toHaveLength(8);
    // The client itself adds `output_text`.
    const asRead = (each) => ({ ...each, output_text: "" });
    expect(response(asRead(whole))).toEqual([]);
    for (const each of events) expect(event({ ...each, response: asRead(each.response) }), each.type).toEqual([]);
  }
});
