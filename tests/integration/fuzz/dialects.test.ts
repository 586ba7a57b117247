// A damaged request is answered or refused as the agent's own fault. A fault of ours would turn a reward of 0 into null.
import fc from "fast-check";
import { expect, test } from "vitest";
import { fuzzing, jsonDamage } from "../../support/fuzz.js";
import { post, startSession, TOOLS } from "../../support/gateway.js";
import { bash } from "../../support/model.js";

const [{ function: tool }] = TOOLS;
const text = (words, type = "text") => ({ type, text: words });
const ARGS = { command: "ls" };

const BODIES = {
  "chat/completions": {
    model: "m",
    messages: [
      { role: "system", content: [text("Be brief.")] },
      { role: "user", name: "ann", content: [text("Look."), { type: "image_url", image_url: { url: "data:" } }] },
      {
        role: "assistant",
        content: null,
        reasoning_content: "Hm.",
        tool_calls: [{ id: "a", type: "function", function: { name: "bash", arguments: JSON.stringify(ARGS) } }],
      },
      { role: "tool", tool_call_id: "a", content: "x.py" },
    ],
    tools: TOOLS,
    tool_choice: { type: "function", function: { name: "bash" } },
    chat_template_kwargs: { open_reasoning: false },
    ...{ max_tokens: 99, stop: ["END"], temperature: 1, stream: false, stream_options: { include_usage: true } },
  },
  messages: {
    model: "m",
    system: [text("Be brief.")],
    messages: [
      { role: "user", content: [text("Look."), { type: "document", source: { type: "text", data: "Notes." } }] },
      {
        role: "assistant",
        content: [
          { type: "thinking", thinking: "Hm." },
          { type: "tool_use", id: "a", name: "bash", input: ARGS },
        ],
      },
      { role: "user", content: [{ type: "tool_result", tool_use_id: "a", content: [text("x.py")], is_error: false }] },
    ],
    tools: [{ name: tool.name, description: "Run.", input_schema: tool.parameters }],
    tool_choice: { type: "auto" },
    ...{ max_tokens: 99, stop_sequences: ["END"], thinking: { type: "enabled" }, stream: false },
  },
  responses: {
    model: "m",
    instructions: "Be brief.",
    input: [
      { role: "user", content: [text("Look.", "input_text")] },
      { type: "reasoning", id: "r", encrypted_content: "SG0u", summary: [text("Hm.", "summary_text")] },
      { type: "function_call", call_id: "a", name: "bash", arguments: JSON.stringify(ARGS) },
      { type: "custom_tool_call", call_id: "b", name: "patch", input: "+x" },
      { type: "function_call_output", call_id: "a", output: "x.py" },
      { type: "custom_tool_call_output", call_id: "b", output: [text("Done.", "input_text")] },
      { type: "additional_tools", tools: [{ type: "shell", environment: { type: "local", skills: [] } }] },
      { type: "shell_call", call_id: "c", action: { commands: ["ls"] } },
      { type: "shell_call_output", call_id: "c", output: [{ stdout: "", stderr: "", outcome: { type: "timeout" } }] },
    ],
    tools: [
      { type: "function", ...tool },
      { type: "custom", name: "patch", format: { type: "grammar", syntax: "lark", definition: "start: /.+/" } },
      { type: "namespace", name: "more", tools: [{ type: "function", ...tool }] },
    ],
    tool_choice: { type: "allowed_tools", mode: "auto", tools: [{ type: "shell" }] },
    ...{ previous_response_id: null, max_output_tokens: 99, stream: false },
  },
  "models/m:generateContent": {
    systemInstruction: { parts: [{ text: "Be brief." }] },
    contents: [
      { role: "user", parts: [{ text: "Look." }, { inlineData: { mimeType: "image/png", data: "" } }] },
      {
        role: "model",
        parts: [
          { text: "Hm.", thought: true },
          { functionCall: { name: "bash", args: ARGS }, thoughtSignature: "YQ==" },
        ],
      },
      { role: "user", parts: [{ functionResponse: { name: "bash", response: { output: "x.py" } } }] },
    ],
    tools: [{ functionDeclarations: [{ name: "bash", parameters: { ...tool.parameters, type: "OBJECT" } }] }],
    toolConfig: { functionCallingConfig: { mode: "ANY", allowedFunctionNames: ["bash"] } },
    generationConfig: { maxOutputTokens: 99, stopSequences: ["END"], thinkingConfig: { includeThoughts: true } },
  },
};

const WORDS = ["", "user", "assistant", "tool", "system", "model", "bash", "__proto__", "constructor", "<|im_end|>"];
const ODD = [...WORDS, "\ud800", "\0", "{", true, null, 0, -1, 1.5, 1e308, [], {}, [[]], [null], { toString: 1 }];
const damage = jsonDamage(fc.oneof({ weight: 3, arbitrary: fc.constantFrom(...ODD) }, fc.jsonValue({ maxDepth: 2 })));

test.each(Object.keys(BODIES))("%s", async (route) => {
  const gateway = await startSession({ policy: () => bash("ls") });
  const statuses = new Set();
  await fc.assert(
    fc.asyncProperty(fc.array(damage, { minLength: 1, maxLength: 3 }), async (damages) => {
      const body = JSON.parse(JSON.stringify(BODIES[route]));
      for (const each of damages) each(body);
      const response = await post(`${gateway.base_url}/${route}`, body);
      const reply = await response.text();
      expect([200, 400], `${reply} for ${JSON.stringify(body)}`).toContain(response.status);
      if (response.status === 400) expect(JSON.parse(reply).error.message).toMatch(/\w/);
      expect(gateway.alarms).toEqual([]);
      statuses.add(response.status);
    }),
    fuzzing(200),
  );
  expect(statuses).toEqual(new Set([200, 400]));
  expect((await gateway.finish({ cutShort: true })).faults).toEqual([]);
});
