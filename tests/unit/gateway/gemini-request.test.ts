import { expect, test } from "vitest";
import { gemini } from "../../../gateway/dialects/gemini/gemini.js";
import { read } from "../../support/field-walk.js";

const GO = { role: "user", parts: [{ text: "Go." }] };
const lower = (body) => read(gemini("m", "whole"), { contents: [GO], ...body }).call;
const formatOf = (generationConfig) => lower({ generationConfig }).outputFormat;
const tools = [{ functionDeclarations: [{ name: "a" }, { name: "b" }, { name: "c" }] }];

test("a reply's schema means in JSON Schema what it means to Google", () => {
  const responseSchema = {
    type: "OBJECT",
    property_ordering: ["nullable", "size", "gone"],
    properties: {
      tags: { type: "ARRAY", min_items: "1", maxItems: 3, items: { any_of: [{ type: 1 }], nullable: true } },
      size: { type: "INTEGER", format: "enum", enum: ["101", "201"], nullable: true },
      nullable: { type: "STRING", enum: ["1"], nullable: false, description: null },
    },
  };
  const { schema } = formatOf({ responseMimeType: "application/json", responseSchema });
  expect(schema).toEqual({
    type: "object",
    properties: {
      nullable: { type: "string", enum: ["1"] },
      size: { type: ["integer", "null"], enum: [101, 201, null] },
      tags: { type: "array", minItems: 1, maxItems: 3, items: { anyOf: [{ type: "string" }, { type: "null" }] } },
    },
  });
  expect(Object.keys(schema.properties)).toEqual(["nullable", "size", "tags"]);
});

test("JSON Schema is taken as it is, wherever it stands", () => {
  const schema = { type: "object", properties: { min_items: { $ref: "#/$defs/A_b" } }, $defs: { A_b: {} } };
  expect(formatOf({ response_mime_type: "application/json", response_json_schema: schema })).toEqual({ schema });
  expect(formatOf({ responseFormat: { text: { mimeType: "APPLICATION_JSON", schema } } })).toEqual({ schema });
});

test.each([
  [{ responseMimeType: "text/x.enum" }, "needs a schema with an enum"],
  [{ responseMimeType: "text/plain", responseSchema: { type: "OBJECT" } }, "a schema needs application/json"],
  [{ responseMimeType: "application/xml" }, "responseMimeType: must be"],
  [{ responseModalities: ["AUDIO"] }, "writes only text"],
])("%j is refused", (config, cause) => {
  expect(() => formatOf(config)).toThrow(cause);
});

test("parameters keep their keywords, and the types in a snake_case union are found", () => {
  const parameters = { type: "OBJECT", properties: { a: { nullable: true, any_of: [{ type: "INTEGER" }] } } };
  expect(lower({ tools: { functionDeclarations: { name: "f", parameters } } }).tools[0].function.parameters).toEqual({
    type: "object",
    properties: { a: { nullable: true, anyOf: [{ type: "integer" }] } },
  });
});

test.each([
  [{ mode: "ANY", allowedFunctionNames: ["b"] }, { toolChoice: { name: "b" } }],
  [
    { mode: 2, allowedFunctionNames: ["a", "b"] },
    { toolChoice: "required", allowedTools: ["a", "b"] },
  ],
  [
    { mode: "validated", allowedFunctionNames: ["b"] },
    { toolChoice: "auto", allowedTools: ["b"] },
  ],
  [
    { mode: "ANY", allowedFunctionNames: [] },
    { toolChoice: "required", allowedTools: undefined },
  ],
])("%j limits the calls, and not the tools shown", (functionCallingConfig, expected) => {
  expect(lower({ tools, toolConfig: { functionCallingConfig } })).toMatchObject({ ...expected, tools: { length: 3 } });
});

test.each([
  [{ includeThoughts: false }, undefined],
  [{ thinkingBudget: 0 }, "none"],
  [{ thinking_budget: -1 }, "auto"],
  [{ thinkingBudget: 8192 }, "auto"],
  [{ thinking_level: "LOW" }, "low"],
  [{ thinkingLevel: "THINKING_LEVEL_UNSPECIFIED" }, undefined],
])("the effort of %j is %s", (thinkingConfig, effort) => {
  expect(lower({ generationConfig: { thinkingConfig } }).reasoningEffort).toBe(effort);
});

test("a text file is shown as text, without its byte order mark", () => {
  const data = Buffer.from("\ufeffa,é?>>>").toString("base64url");
  const { messages } = lower({ contents: { parts: { inline_data: { mime_type: "text/csv", data } } } });
  expect(messages).toEqual([{ role: "user", content: "a,é?>>>" }]);
});

test("a result under the model's role is a result", () => {
  const call = { functionCall: { id: "1", name: "a" } };
  const result = { functionResponse: { name: "a", response: { output: "Done." } } };
  const model = (...parts) => ({ role: "model", parts });
  for (const turns of [[model(call, result)], [model(call), model(result)]])
    expect(lower({ contents: [GO, ...turns] }).messages.slice(1)).toMatchObject([
      { role: "assistant", toolCalls: [{ id: "1" }] },
      { role: "tool", toolCallId: "1", content: "Done." },
    ]);
});
