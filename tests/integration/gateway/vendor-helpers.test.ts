// The helpers of Anthropic's and Google's SDKs, with their defaults, against a gateway.
import { betaMemoryTool } from "@anthropic-ai/sdk/helpers/beta/memory";
import { betaZodTool } from "@anthropic-ai/sdk/helpers/beta/zod";
import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import { expect, test } from "vitest";
import { z } from "zod";
import { REPLY_HEADER } from "../../../common/api.js";
import { anthropic, google } from "../../support/dialects.js";
import { assistant, startSession, user } from "../../support/gateway.js";
import { textOf, toolCall } from "../../support/model.js";

const ASK = { model: "policy", max_tokens: 999, messages: [user("Go.")] };
const promptsOf = ({ calls }) => calls.map(({ prompt }) => textOf(prompt));

test.each([false, true])("the tool runner, which starts a thread, gives one row (stream: %s)", async (stream) => {
  const session = await startSession();
  const add = betaZodTool({
    name: "add",
    description: "Adds one.",
    inputSchema: z.object({ n: z.number() }),
    run: ({ n }) => `is ${n + 1}`,
  });
  const memory = betaMemoryTool({ view: ({ path }) => `nothing in ${path}` });
  session.script(
    toolCall("memory", '{"command": "view", "path": "/memories"}'),
    toolCall("add", '{"n": 1}'),
    toolCall("add", '{"n": 2}'),
    "Three.",
  );
  const params = { ...ASK, system: "Rules.", tools: [add, memory], stream };
  const last = await anthropic(session).beta.messages.toolRunner(params);
  expect(last.content).toMatchObject([{ text: "Three." }]);
  expect(promptsOf(session).at(-1)).toMatch(/Adds one.*old_path.*Rules\..*Go\..*nothing in \/memories.*is 2.*is 3/s);
  expect((await session.finish()).rows).toMatchObject([{ num_turns: 4 }]);
});

test("a thread of the SDK's keeps its history", async () => {
  const session = await startSession();
  session.script("One.", "Two.", "Three.");
  const thread = anthropic(session).beta.messages.thread({ model: "policy", max_tokens: 99, system: "Rules." });
  for (const text of ["a?", "b?", "c?"]) await thread.send(user(text));
  expect(promptsOf(session).at(-1)).toMatch(/Rules\..*a\?.*One\..*b\?.*Two\..*c\?/s);
  expect((await session.finish()).rows).toMatchObject([{ num_turns: 3 }]);
});

test("parse and stream give the typed output, and its echo stays in the row", async () => {
  const session = await startSession();
  session.script('{"n": 1}', '{"n": 2}');
  const { messages } = anthropic(session);
  const output_config = { format: zodOutputFormat(z.object({ n: z.number() })) };
  const first = await messages.parse({ ...ASK, output_config });
  const history = [...ASK.messages, assistant(first.content), user("More.")];
  const second = await messages.stream({ ...ASK, output_config, messages: history }).finalMessage();
  expect([first.parsed_output, second.parsed_output]).toEqual([{ n: 1 }, { n: 2 }]);
  expect((await session.status()).warnings).toEqual([]);
  expect((await session.finish()).rows).toMatchObject([{ num_turns: 2 }]);
});

test("a last message from the assistant is continued, in both dialects, and is not trained", async () => {
  const session = await startSession();
  session.script("B)", "C)");
  const messages = [user("Go."), assistant("It is (")];
  const message = await anthropic(session).messages.create({ ...ASK, messages });
  const contents = [
    { role: "user", parts: [{ text: "Go." }] },
    { role: "model", parts: [{ text: "It is (" }] },
  ];
  const response = await google(session).models.generateContent({ model: "policy", contents });
  expect([message.content[0].text, response.text]).toEqual(["B)", "C)"]);
  const prompt = "<|im_start|>user\nGo.<|im_end|>\n<|im_start|>assistant\nIt is (";
  expect(promptsOf(session)).toEqual([prompt, prompt]);
  expect((await session.finish()).rows.map(({ response_ids: ids }) => textOf(ids))).toEqual([
    "B)<|im_end|>",
    "C)<|im_end|>",
  ]);
});

test("a finished reply that ends the history is followed by a new one, in its row", async () => {
  const session = await startSession();
  session.script("It is 1.", '{"n": 1}');
  const { messages } = anthropic(session);
  const { content } = await messages.create(ASK);
  const output_config = { format: zodOutputFormat(z.object({ n: z.number() })) };
  const typed = await messages.parse({ ...ASK, output_config, messages: [...ASK.messages, assistant(content)] });
  expect([typed.parsed_output, (await session.status()).warnings]).toEqual([{ n: 1 }, []]);
  expect((await session.finish()).rows).toMatchObject([{ num_turns: 2 }]);
});

test("max_tokens 0 samples nothing, leaves no turn, and reports the prompt's length", async () => {
  const session = await startSession();
  const { messages } = anthropic(session);
  session.script("The answer.");
  const answer = await messages.create(ASK);
  const { data, response } = await messages.create({ ...ASK, max_tokens: 0 }).withResponse();
  const streamed = await messages.stream({ ...ASK, max_tokens: 0 }).finalMessage();
  const usage = { input_tokens: answer.usage.input_tokens, output_tokens: 0 };
  for (const empty of [data, streamed]) expect(empty).toMatchObject({ content: [], stop_reason: "max_tokens", usage });
  // The runner would ask the store to confirm a reply that this header names.
  expect(response.headers.get(REPLY_HEADER)).toBeNull();
  expect([session.calls.length, session.store.turns(session.session_id).length]).toEqual([1, 1]);
  expect((await session.finish()).rows).toMatchObject([{ num_turns: 1 }]);
});

test.each(["sendMessage", "sendMessageStream"])("Gemini's %s calls functions by itself, in one row", async (send) => {
  const session = await startSession();
  const tool = {
    tool: async () => ({ functionDeclarations: [{ name: "add" }] }),
    callTool: async (calls) =>
      calls.map(({ name, args }) => ({ functionResponse: { name, response: { output: `is ${args.n + 1}` } } })),
  };
  session.script(`<think>\nHm.\n</think>\n\n${toolCall("add", '{"n": 1}')}`, "Two.", "Yes.");
  const chat = google(session).chats.create({ model: "policy", config: { tools: [tool] } });
  for (const message of ["Go.", "Sure?"]) {
    const reply = await chat[send]({ message });
    if (send === "sendMessageStream") for await (const _chunk of reply);
  }
  expect(promptsOf(session).at(-1)).toMatch(/Go\..*Hm\..*is 2.*Two\..*Sure\?/s);
  expect((await session.finish()).rows).toMatchObject([{ num_turns: 3 }]);
});

test("Gemini's enum is a bare word, and its JSON may be a list", async () => {
  const session = await startSession();
  const ask = async (config) =>
    (await google(session).models.generateContent({ model: "policy", contents: "Go.", config })).text;
  session.script("oboe", "[1]");
  const responseSchema = { type: "STRING", enum: ["oboe", "drum"] };
  expect(await ask({ responseMimeType: "text/x.enum", responseSchema })).toBe("oboe");
  expect(await ask({ responseMimeType: "application/json" })).toBe("[1]");
  expect([session.calls.length, (await session.status()).warnings]).toEqual([2, []]);
  expect(promptsOf(session)[0]).toContain("drum");
});
