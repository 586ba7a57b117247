// Walks the request types of Anthropic's and Google's SDKs. What becomes of each field and union member is listed in a
// file beside this one, so a new one fails the test until someone has looked at it. `vitest -u` rewrites the lists.
import { GoogleGenAI } from "@google/genai";
import { expect, onTestFinished, test, vi } from "vitest";
import { gemini } from "../../../gateway/dialects/gemini/gemini.js";
import { messages } from "../../../gateway/dialects/messages/messages.js";
import { wireJson } from "../../../gateway/dialects/wire.js";
import { lowered, outcomes, read } from "../../support/field-walk.js";
import { eventsOf } from "../../support/gateway.js";
import { checkerOf, sdkTypes, walk } from "../../support/sdk-types.js";

const [STABLE, MESSAGE, EVENT] = sdkTypes("@anthropic-ai/sdk/resources/messages/messages.d.ts", [
  "MessageCreateParamsBase",
  "Message",
  "RawMessageStreamEvent",
]);
const [BETA, MEMORY_COMMAND, BROWSER_CALL] = sdkTypes("@anthropic-ai/sdk/resources/beta/messages/messages.d.ts", [
  "MessageCreateParamsBase",
  "BetaMemoryTool20250818Command",
  "BetaBrowserToolUseBlock",
]);
const [CONFIG, CONTENT, GENERATION_CONFIG] = sdkTypes("@google/genai/dist/genai.d.ts", [
  "GenerateContentConfig",
  "Content",
  "GenerationConfig",
]);

const ask = { role: "user", content: "Go." };

function messagesOutcomes(type) {
  // The SDK sends the first three as headers.
  const complete = ({ betas, user_profile_id, workspace_id, ...request }) => ({
    tools: [{ name: "x" }, { name: "y" }],
    ...request,
    messages: [ask, ...request.messages, ask],
  });
  const shallow =
    /(betas|cache_control|citations|callers?|block_binding|<fallback>|\.definition|\.configs|tabs|state_changes|<content>\.content\[\]<\w+>)$/;
  // The least of each of these is dropped, and others of its kind are not.
  const deep = /(<document>|<tool_(addition|removal)>|<browser_toolset\w+>|^resumption<\w+>)$/;
  return outcomes(type, (request) => lowered(messages, complete(request)), shallow, deep);
}

test("every field of a Messages request", async () => {
  const lines = [STABLE, BETA].flatMap((type) => messagesOutcomes(type).split(/^/m));
  await expect([...new Set(lines)].sort().join("")).toMatchFileSnapshot("vendor-fields/messages.txt");
});

/** Google's types leave every field optional, and some that take only a few strings open. */
const madeValid = (request) =>
  JSON.parse(JSON.stringify(request), (key, value) => {
    const named = (fields) => ({ name: "x", ...fields });
    if (key === "functionDeclarations") return value.map(named);
    if (key === "functionCall" || key === "functionResponse") return named(value);
    if (key === "args" || key === "response") return { a: 1 };
    if (key === "responseModalities") return value.map((each) => (each === "x" ? "TEXT" : each));
    return key === "responseMimeType" || key === "mimeType" ? "application/json" : value;
  });

test("every field of a Gemini request, as the SDK sends it", async () => {
  const { $defs } = CONFIG;
  const type = { type: "object", required: [], properties: { config: CONFIG, user: CONTENT, model: CONTENT }, $defs };
  const shallow =
    /(Options|Signal|Schema|parameters|\.response|Instruction|Metadata|Resolution|Transcription|Settings\[\]|(speech|image|Transcription|retrieval)Config)$/;
  const tools = [{ functionDeclarations: [{ name: "x" }, { name: "y" }] }];
  const said = { role: "user", parts: [{ text: "Go." }] };

  let body: unknown;
  vi.stubGlobal("fetch", async (_url, init) => {
    body = JSON.parse(init.body);
    return Response.json({});
  });
  onTestFinished(() => void vi.unstubAllGlobals());
  const { models } = new GoogleGenAI({ apiKey: "any", vertexai: false });
  const results = new Map();
  for (const { request } of walk(type, (path) => !shallow.test(path))) {
    const { config, ...turns } = madeValid(request);
    const contents = [said, ...Object.entries(turns).map(([role, turn]) => ({ parts: [], ...turn, role })), said];
    const result = await models.generateContent({ model: "m", contents, config: { tools, ...config } }).then(
      () => lowered(gemini("m", "whole"), body),
      () => ({ refusal: "by the SDK" }),
    );
    results.set(JSON.stringify(request), result);
  }
  await expect(outcomes(type, (request) => results.get(JSON.stringify(request)), shallow)).toMatchFileSnapshot(
    "vendor-fields/gemini.txt",
  );
});

test("every field of Gemini's generationConfig, as a REST client sends it", async () => {
  const lower = (config) =>
    lowered(gemini("m", "whole"), { contents: { parts: { text: "Go." } }, generationConfig: madeValid(config) });
  await expect(outcomes(GENERATION_CONFIG, lower, /Schema$/)).toMatchFileSnapshot(
    "vendor-fields/generation-config.txt",
  );
});

const shownTools = (tool) => read(messages, { messages: [ask], tools: [tool] }).call.tools.map((each) => each.function);

test("the memory tool takes every command and field of the SDK's type, and no other", () => {
  const [{ parameters }] = shownTools({ type: "memory_20250818", name: "memory" });
  const commands = Array.from(walk(MEMORY_COMMAND), ({ request }) => request);
  expect(commands.flatMap(checkerOf(parameters))).toEqual([]);
  expect(new Set(commands.flatMap(Object.keys))).toEqual(new Set(Object.keys(parameters.properties)));
  expect(new Set(commands.map(({ command }) => command))).toEqual(new Set(parameters.properties.command.enum));
});

test("what fits a browser tool's schema is a call of the SDK's type", () => {
  const blocks = Array.from(walk(BROWSER_CALL), ({ request }) => request);
  const configs = Object.fromEntries(blocks.map(({ name }) => [name, { enabled: true }]));
  const shown = shownTools({ type: "browser_toolset_20260801", configs });
  const fits = checkerOf(BROWSER_CALL);
  const sample = ({ type, enum: values, anyOf, items, properties }) => {
    if (values || anyOf) return values?.[0] ?? sample(anyOf[0]);
    if (properties) return Object.fromEntries(Object.entries(properties).map(([key, each]) => [key, sample(each)]));
    return items ? [sample(items)] : type === "string" ? "x" : 1;
  };
  for (const { name: flat, parameters } of shown) {
    const name = flat.replace("browser__", "");
    const [least, ...others] = blocks.filter((block) => block.name === name);
    const input = sample(parameters);
    expect(fits({ ...least, input }), name).toEqual([]);
    expect(new Set(Object.keys(input)), name).toEqual(new Set(others.flatMap((block) => Object.keys(block.input))));
    expect(new Set(parameters.required), name).toEqual(new Set(Object.keys(least.input)));
  }
  expect(
    Object.keys(configs)
      .filter((name) => !shown.some((tool) => tool.name === `browser__${name}`))
      .sort(),
  ).toEqual(["left_click_drag", "left_mouse_down", "left_mouse_up", "mouse_move", "screenshot", "scroll", "zoom"]);
});

test("a Messages reply and its events have every field that the SDK's types require", () => {
  const { stream, whole } = read(messages, { messages: [ask], stream: true });
  const toolCalls = [{ id: "call_1", name: "f", arguments: "{}" }];
  const reply = { id: "1", content: "A", reasoning: "B", toolCalls, finishReason: "stop", reasoningTokens: 1 };
  const turn = { reply, promptLength: 2, replyLength: 3 };
  const deltas = ["reasoning", "text"].map((type) => stream.delta({ type, text: "A" }));
  const events = eventsOf([stream.open({ id: "1", promptLength: 2 }), ...deltas, stream.close(turn)].join(""));
  expect(checkerOf(MESSAGE)(JSON.parse(wireJson(whole(turn))))).toEqual([]);
  expect([events.length, events.flatMap(checkerOf(EVENT))]).toEqual([13, []]);
});
