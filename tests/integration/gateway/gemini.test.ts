import { expect, test } from "vitest";
import { ok, post, startSession } from "../../support/gateway.js";
import { bash, textOf } from "../../support/model.js";

const tools = [{ functionDeclarations: [{ name: "bash" }] }];
const said = (text) => ({ role: "user", parts: [{ text }] });

async function start(options) {
  const session = await startSession(options);
  const send = (body, method = "generateContent") => post(`${session.base_url}/v1beta/models/a.b:${method}`, body);
  return { ...session, send, prompt: () => textOf(session.calls.at(-1).prompt) };
}

test("a client that drops thoughts and call ids, and keeps signatures, stays in one row", async () => {
  const { send, script, prompt, finish } = await start();
  script(`<think>\nHm.\n</think>\n\n${bash("a")}\n${bash("b")}`);
  const { parts } = (await ok(send({ tools, contents: [said("Go.")] }))).candidates[0].content;
  const calls = parts.slice(1).map(({ functionCall: { id, ...call }, ...rest }) => ({ functionCall: call, ...rest }));
  const results = [{ result: "from a" }, { code: 1 }].map((response) => ({
    functionResponse: { name: "bash", response },
  }));
  await ok(send({ tools, contents: [said("Go."), { role: "model", parts: calls }, { role: "user", parts: results }] }));
  expect(prompt()).toMatch(/Hm\..*<result>from a<\/result>\n<result>\{"code":1\}<\/result>/s);
  expect((await finish()).rows).toHaveLength(1);
});

test("snake_case and bare items read like the usual form, and users' own keys are left alone", async () => {
  const { send, calls, prompt, status } = await start();
  const parameters = {
    type: "OBJECT",
    properties: {
      file_name: { type: "STRING", enum: ["OBJECT"] },
      type: { type: "ARRAY", items: { type: "INTEGER" } },
    },
  };
  await ok(
    send({
      system_instruction: { parts: { text: "Rules." } },
      contents: { parts: { text: "Go." } },
      tools: { function_declarations: { name: "f", parameters } },
      generation_config: { max_output_tokens: 3 },
    }),
  );
  expect(prompt()).toContain(
    '{"file_name": {"type": "string", "enum": ["OBJECT"]}, "type": {"type": "array", "items": {"type": "integer"}}}',
  );
  expect(prompt()).toMatch(/Rules\..*Go\./s);
  expect([calls[0].body.max_tokens, (await status()).warnings]).toEqual([3, []]);
});

test("a stream without alt=sse is one JSON array", async () => {
  const { send, script } = await start({ keepAliveMs: 1 });
  script("Hello");
  const chunks = await ok(send({ contents: [said("Go.")] }, "streamGenerateContent"));
  expect(chunks.map(({ candidates }) => candidates[0].content.parts[0].text).join("")).toBe("Hello");
  expect(chunks.at(-1).candidates[0].finishReason).toBe("STOP");
});

test("countTokens takes a whole request too", async () => {
  const { send, calls } = await start();
  const request = { tools, systemInstruction: { parts: [{ text: "Rules." }] }, contents: [said("Go.")] };
  const counted = await ok(send({ generateContentRequest: { model: "models/m", ...request } }, "countTokens"));
  await ok(send(request));
  expect(counted).toEqual({ totalTokens: calls[0].prompt.length });
});

test("what cannot be honoured is counted", async () => {
  const { send, calls, prompt, status } = await start();
  await ok(
    send({
      contents: [{ parts: [{ text: "See" }, { inlineData: { mimeType: "image/png", data: "AAAA" } }] }],
      tools: [{ googleSearch: {} }],
      safetySettings: [{ category: "HARM_CATEGORY_HARASSMENT", threshold: "BLOCK_NONE" }],
      generationConfig: { topP: 0.95, thinkingConfig: { thinkingBudget: 10 } },
    }),
  );
  expect([prompt(), calls[0].body.top_p]).toEqual([expect.stringContaining("See\n[image omitted]"), 1]);
  expect((await status()).warnings.map(({ code, detail }) => `${code} ${detail}`)).toEqual([
    "ignored_field safetySettings",
    "ignored_field thinkingConfig.thinkingBudget",
    "ignored_tool googleSearch",
    "media_replaced image",
    "sampling_overridden top_p",
  ]);
});

test("errors come in Google's envelope", async () => {
  const { send, url } = await start();
  const refused = await send({ contents: [said("Go.")], generationConfig: { candidateCount: 2 } });
  expect((await refused.json()).error).toMatchObject({
    code: 400,
    status: "INVALID_ARGUMENT",
    message: expect.stringContaining("candidateCount"),
  });
  const lost = await post(`${url}/sessions/none/v1beta/models/m:generateContent`, {});
  expect((await lost.json()).error).toMatchObject({ code: 404, status: "NOT_FOUND" });
});
